#include "cli/tenant_options.hpp"

namespace berth::cli {

void TenantOptions::add_to(CLI::App& app) {
    add_org_commands(app);
    add_key_commands(app);
    CLI::App& login = shared_.add_command(
        app, "login", "Save a server and a key, from standard input or a file, for later commands", [this] {
            // Not left to CLI11, which would print it.
            if (!names_.empty() || url_.value_or("").starts_with("e2b_"))
                throw Error(Code::invalid_request,
                            "a key is never an argument, where other users could see it: pipe it in, or use --file");
            server::Settings flags = call_.config.flags;
            if (url_) flags["url"] = *url_;
            return log_in({server::Config::load(flags), call_.json}, file_);
        });
    login.add_option("server", url_, "Its URL [BERTH_URL]")->type_name("URL");
    login.add_option("key", names_)->group("");
    login.add_option("-f,--file", file_, "Read the key from this file")->type_name("FILE");
    shared_.add_command(app, "logout", "Forget the saved server and key", log_out);
    shared_.add_command(app, "whoami", "Print the server and key in use, with the organization's usage and quota",
                        [this] { return show_caller(call_); });
}

void TenantOptions::add_org_commands(CLI::App& app) {
    const auto add_limits = [this](CLI::App& command) {
        command.footer("A limit of none lifts it.");
        command.add_option("name", org_.name, "The organization's name")->required();
        command.add_option("--sandboxes", org_.sandboxes, "Most sandboxes, in any state")->type_name("N");
        command.add_option("--vcpu", org_.vcpu, "Most vCPUs of the running and paused ones")->type_name("N");
        command.add_option("--memory", org_.memory, "Most memory of those, such as 16G")->type_name("SIZE");
        command
            .add_option("--storage", org_.storage, "Most disks, snapshots, volumes and templates, by their full size")
            ->type_name("SIZE");
        command.add_option("--rate", org_.rate, "Most API requests in a second")->type_name("N");
        repeatable(command.add_option("--registry", org_.registries,
                                      "Its builds may fetch images from these alone; '*' for any [docker.io]"),
                   "HOST");
        repeatable(command.add_option("--secret-path", org_.secret_paths,
                                      "Its secrets may refer to vault:PATH or aws_secrets_manager:ARN, and below; a "
                                      "final * for any rest [none]"),
                   "STORE:PATH");
    };
    const auto show = [this] { return list_orgs(call_); };
    CLI::App& org = shared_.add_command(app, "org", "List or manage organizations", show);
    shared_.add_command(org, "ls", "List organizations, with their usage and quotas", show);
    add_limits(
        shared_.add_command(org, "create", "Create an organization", [this] { return put_org(call_, org_, true); }));
    add_limits(shared_.add_command(org, "set", "Change an organization's limits",
                                   [this] { return put_org(call_, org_, false); }));
    shared_
        .add_command(org, "rm", "Delete empty organizations, and their keys",
                     [this] { return remove_orgs(call_, names_); })
        .add_option("name", names_, "Their names")
        ->required();
}

void TenantOptions::add_key_commands(CLI::App& app) {
    const auto add = [this](CLI::App& parent, const char* name, const char* help,
                            std::function<int()> action) -> CLI::App& {
        CLI::App& command = shared_.add_command(parent, name, help, std::move(action));
        command.add_option("--org", key_.org, "In this organization [that of the key in use]")->type_name("NAME");
        return command;
    };
    const auto show = [this] { return list_keys(call_, key_); };
    CLI::App& key = add(app, "key", "List or manage API keys", show);
    add(key, "ls", "List API keys", show);
    CLI::App& make = add(key, "create", "Create an API key, and print it", [this] { return create_key(call_, key_); });
    make.add_option("name", key_.name, "What it is for")->required();
    make.add_option("--role", key_.role, "read_only, member, admin or operator [member]")->type_name("ROLE");
    make.add_option("--scope", key_.scope, "It reaches only what is at or below this, such as /team [/]")
        ->type_name("PATH");
    make.add_option("--expires", key_.expires, "After a duration such as 90d, or at a time [never]")->type_name("WHEN");
    make.add_option("--rate", key_.rate, "Most API requests in a second")->type_name("N");
    make.add_option("--only", key_.surface, "For one API alone")->check(CLI::IsMember({"native", "e2b"}));
    CLI::App& revoke = add(key, "rm", "Revoke API keys", [this] { return revoke_keys(call_, key_, names_); });
    revoke.alias("revoke");
    revoke.add_option("key", names_, "Their ids or names")->required();
}

}  // namespace berth::cli
