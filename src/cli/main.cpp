// The command line.
#include <CLI/CLI.hpp>
#include <csignal>

#include "base/version.hpp"
#include "cli/commands/commands.hpp"
#include "cli/commands/monitor.hpp"
#include "cli/commands/nodes.hpp"
#include "cli/commands/request_bodies.hpp"
#include "cli/manual.hpp"
#include "cli/mcp/options.hpp"
#include "cli/tenant_options.hpp"
#include "cli/terminal/output.hpp"
#include "cli/workspace_options.hpp"
#include "server/serve.hpp"

namespace berth::cli {
namespace {

constexpr const char* command_footer =
    "The program and its arguments come last, after --.\n\n"
    "Exits with the command's code: 128+N after signal N, 124 after a timeout, 126 if it cannot be executed, 127\n"
    "if it is not found, and 125 if Berth itself fails. Ctrl-C goes to the command; the third one kills it.\n"
    "Standard input is passed on only with -i or --tty.";

/// Parses into its members, and then runs the command that was chosen.
class CommandLine final : SharedOptions {
public:
    CommandLine() {
        app_.set_version_flag("--version", std::string("berth ") + version);
        app_.footer(
            "Commands use the server in BERTH_URL and BERTH_TOKEN, or else that of `berth login`, or else the local "
            "one, which they start if need be.");
        app_.require_subcommand(0, 1);
        add_settings(app_, false);
        add_sandbox_commands();
        workspace_.add_to(app_);
        add_state_commands();
        add_snapshot_commands();
        add_pool_commands();
        add_policy_commands();
        add_secret_commands();
        tenants_.add_to(app_);
        nodes_.add_to(app_);
        monitor_.add_to(app_);
        mcp_.add_to(app_);
        add_host_commands();
        add_manual_commands(*this, app_);
    }

    int run(int argc, char** argv) {
        // CLI11 would rewrite words such as `[a,b]`, so it never gets those of a command.
        std::vector<std::string> words(argv + 1, argv + argc);
        if (!words.empty() && words[0] == "__complete")
            return print_completions(app_, {words.begin() + 1, words.end()});
        const auto dashes = std::find(
            std::ranges::find_if(words, [](const std::string& word) { return word == "run" || word == "exec"; }),
            words.end(), "--");
        after_dashes_.assign(dashes, words.end());
        if (std::find(words.begin(), dashes, "-it") != dashes && dashes != words.end()) {
            note("-t names a template here: for a terminal, use --tty");
            return 2;
        }
        try {
            app_.parse(argc - static_cast<int>(after_dashes_.size()), argv);
            for (const CLI::App* chosen : app_.get_subcommands()) {
                if (chosen->get_prefix_command()) collect_command(*chosen);
            }
        } catch (const CLI::ParseError& error) {
            if (app_.get_subcommands().empty() && !app_.remaining().empty() && error.get_exit_code() != 0) {
                note("there is no command or option " + quote(app_.remaining()[0]) + "; see `berth --help`");
                return 2;
            }
            return app_.exit(error) == 0 ? 0 : 2;
        }
        if (!action_) {
            print_line(app_.help());
            return 2;
        }
        try {
            call_.config = server::Config::load(flags_, app_.got_subcommand("down") ? note : nullptr);
            return action_();
        } catch (const std::exception&) {
            return report(to_error(std::current_exception()));
        }
    }

private:
    void collect_command(const CLI::App& chosen) {
        std::vector<std::string>& argv = command_.argv;
        argv = chosen.remaining();
        if (!argv.empty() && argv[0].starts_with('-')) throw CLI::ExtrasError({argv[0]});
        argv.insert(argv.end(), after_dashes_.begin() + (argv.empty() && !after_dashes_.empty() ? 1 : 0),
                    after_dashes_.end());
        if (argv.empty()) throw CLI::RequiredError("A command, after --,");
    }

    int report(const Error& error) const {
        const Reason reason = error.reason();
        if (reason == Reason::output_closed) return 128 + SIGPIPE;
        const std::string wake = error.detail("wake");
        note(error.what() + (wake.empty() ? "" : "; see `berth " + wake.substr(wake.rfind(':') + 1) + "`"));
        if (command_.argv.empty()) return 1;
        if (reason == Reason::command_not_found) return 127;
        return reason == Reason::command_not_executable ? 126 : 125;
    }

    void add_settings(CLI::App& command, bool for_server) {
        for (const server::SettingInfo& setting : server::all_settings()) {
            const std::string name(setting.name);
            if (for_server ? name == "url" : !setting.for_clients) continue;
            const std::string help = std::string(setting.help) +
                                     (setting.fallback.empty() ? "" : " [" + std::string(setting.fallback) + "]");
            const auto store = [this, name](const std::string& value) { flags_[name] = value; };
            CLI::Option* option =
                setting.placeholder.empty()
                    ? command.add_flag_function(
                          "--" + name, [store](std::int64_t count) { store(count > 0 ? "true" : "false"); }, help)
                    : command.add_option_function<std::string>("--" + name, store, help)
                          ->type_name(std::string(setting.placeholder));
            option->group(settings_group);
        }
        command.add_flag("--json", call_.json, "Print the result as JSON");
    }

    CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help, std::function<int()> action,
                  bool for_server = false) {
        CLI::App& command = *parent.add_subcommand(name, help);
        add_settings(command, for_server);
        // A subcommand's callback runs before its parent's, and wins.
        command.callback([this, action = std::move(action)] {
            if (!action_) action_ = action;
        });
        return command;
    }

    CLI::App& add_command(CLI::App& parent, const std::string& name, const std::string& help,
                          std::function<int()> action) override {
        return add(parent, name, help, std::move(action));
    }

    void add_resources(CLI::App& command) override {
        command.add_option("--vcpu", sandbox_.resources.vcpu, "Virtual CPUs [the template's]")->type_name("N");
        const auto in_mib = [](const std::string& size) {
            try {
                return std::to_string(size_in_mib(size));
            } catch (const Error& error) {
                throw CLI::ValidationError(error.what());
            }
        };
        command
            .add_option("--memory-mib,--memory", sandbox_.resources.memory_mib,
                        "Memory, in MiB or as in 2G [the template's]")
            ->type_name("SIZE")
            ->transform(in_mib);
        command.add_option("--disk-mib,--disk", sandbox_.resources.disk_mib, "Disk size, likewise")
            ->type_name("SIZE")
            ->transform(in_mib);
    }

    void add_sandbox_options(CLI::App& command) override {
        command.add_option("-t,--template", sandbox_.template_ref, "NAME, NAME:TAG or NAME@sha256:HEX [base]");
        command.add_option("--snapshot", sandbox_.snapshot, "Start from this snapshot, not from a template")
            ->type_name("ID|LABEL");
        command.add_flag("--disk-only", sandbox_.disk_only, "Boot the snapshot's disk, without its memory");
        command.add_option("--name", sandbox_.name, "A name to use in place of the id");
        repeatable(command.add_option("-m,--metadata", sandbox_.metadata, "A label to list it by"), "KEY=VALUE");
        repeatable(command.add_option("-v,--volume", sandbox_.volumes, "Mount a volume; with :ro, to read only"),
                   "VOLUME:PATH[:ro]");
        add_resources(command);
        add_network_options(command);
        command
            .add_option("--scope", sandbox_.network.scope,
                        "Which keys reach it, and which secrets it gets, such as /team/project [the key's]")
            ->type_name("PATH");
    }

    void add_allow_options(CLI::App& command) {
        NetworkOptions& network = sandbox_.network;
        repeatable(command.add_option("--allow", network.allow,
                                      "Let it reach NAME, '*.NAME', IP or CIDR, with [:PORTS]; 'METHODS NAME/PATH' for "
                                      "some requests; tcp://HOST:PORT for raw TCP; '*' for all"),
                   "RULE");
        repeatable(command.add_option("--exempt", network.exempt, "Do not decrypt TLS to this host; it allows nothing"),
                   "RULE");
    }

    void add_policy_options(CLI::App& command) {
        add_allow_options(command);
        repeatable(command.add_option("--deny", sandbox_.network.deny,
                                      "Refuse this, whatever allows it; '*' refuses all that no rule allows"),
                   "RULE");
        command
            .add_option("--policy", sandbox_.network.policy_file, "A network policy in JSON, which the flags add to")
            ->type_name("FILE");
    }

    void add_network_options(CLI::App& command) override {
        add_policy_options(command);
        repeatable(command.add_option("--profile", sandbox_.network.profiles, "Add an egress profile's rules"), "NAME");
        repeatable(command.add_option("--secret", sandbox_.network.secrets,
                                      "Set a variable to a secret's placeholder; its hosts need --allow too"),
                   "[VARIABLE=]NAME");
    }

    void add_process_options(CLI::App& command) override {
        repeatable(command.add_option("-e,--env", command_.env, "Set a variable; a name alone passes on yours"),
                   "NAME=VALUE");
        repeatable(command.add_option("--env-file", command_.env_files, "Set the variables of this file"), "FILE");
        command.add_option("-w,--cwd", command_.cwd, "Working directory [the template's, or the user's home]")
            ->type_name("DIR");
        command.add_option("-u,--user", command_.user, "Run as this user [the template's]");
    }

    void add_command_options(CLI::App& command) {
        add_process_options(command);
        command.add_flag("-i,--stdin,--interactive", command_.with_stdin, "Pass standard input on");
        command.add_flag("--tty", command_.with_terminal, "Run it on a terminal, and pass standard input on");
        command.add_option("--timeout", command_.timeout, "Kill the command and its children after this, such as 30s")
            ->type_name("DURATION");
        command.prefix_command();
        command.footer(command_footer);
    }

    void add_sandbox_commands() {
        CLI::App& run_once = add(app_, "run", "Run a command in a new sandbox, and delete it",
                                 [this] { return cli::run(call_, sandbox_, command_); });
        add_sandbox_options(run_once);
        add_command_options(run_once);

        CLI::App& make =
            add(app_, "create", "Create a sandbox and print its id", [this] { return create(call_, sandbox_); });
        add_sandbox_options(make);
        repeatable(make.add_option("-e,--env", sandbox_.env, "Set a variable for every command"), "NAME=VALUE");
        repeatable(make.add_option("--env-file", sandbox_.env_files, "Likewise, for those of this file"), "FILE");
        make.add_option("--idle-timeout", sandbox_.idle_timeout, "Act after this long without use; use wakes it again")
            ->type_name("DURATION");
        make.add_option("--idle-action", sandbox_.idle_action, "suspend or delete [suspend]");

        CLI::App& execute =
            add(app_, "exec", "Run a command in a sandbox", [this] { return exec(call_, name_, command_); });
        execute.add_option("sandbox", name_, sandbox_help)->required();
        add_command_options(execute);

        CLI::App& ls = add(app_, "ls", "List sandboxes", [this] { return list(call_, list_); });
        CLI::Option* all = ls.add_flag("--all-orgs", list_.all_orgs, "As an operator, list every organization's");
        repeatable(ls.add_option("--state", list_.states, "Only those in this state")->excludes(all), "STATE");
        repeatable(ls.add_option("-m,--metadata", list_.metadata, "Only those with this label")->excludes(all),
                   "KEY=VALUE");
        ls.add_flag("-q,--quiet", list_.quiet, "Print only their ids");

        add(app_, "inspect", "Print a sandbox as JSON", [this] { return inspect(call_, name_); })
            .add_option("sandbox", name_, sandbox_help)
            ->required();
        CLI::App& remove = add(app_, "rm", "Delete sandboxes", [this] {
            return list_.all_orgs ? remove_from_any_org(call_, names_, switch_) : apply_to_chosen("delete");
        });
        CLI::Option* matching = add_selection(remove);
        CLI::Option* any = remove.add_flag("--any-org", list_.all_orgs, "As an operator, in whichever organization")
                               ->excludes(matching)
                               ->needs("sandbox");
        remove.add_flag("--force", switch_, "Kill them first, and lose their unsynced writes to volumes")->needs(any);
    }

    /// Sandboxes by name or by metadata. Returns the option for the latter.
    CLI::Option* add_selection(CLI::App& command) {
        CLI::Option* named = command.add_option("sandbox", names_, sandbox_help);
        return repeatable(
                   command.add_option("-m,--metadata", list_.metadata, "All that have this label, in place of names"),
                   "KEY=VALUE")
            ->excludes(named);
    }

    int apply_to_chosen(const std::string& verb) const {
        if (!list_.metadata.empty()) return apply_verb_to_matches(call_, verb, list_.metadata);
        if (!names_.empty()) return apply_verb(call_, verb, names_);
        note("name a sandbox, or give --metadata");
        return 2;
    }

    CLI::App& add_verb(const std::string& name, const std::string& verb, const std::string& help) {
        CLI::App& command = add(app_, name, help, [this, verb] { return apply_verb(call_, verb, names_); });
        command.add_option("sandbox", names_, sandbox_help)->required();
        return command;
    }

    void add_state_commands() {
        add_verb("pause", "pause", "Stop sandboxes' CPUs, and keep them in memory");
        add_selection(add(app_, "suspend", "Save sandboxes to disk, and free their memory",
                          [this] { return apply_to_chosen("suspend"); }));
        add_verb("wake", "wake", "Run paused, suspended or stopped sandboxes again").alias("resume");
        add_verb("stop", "stop", "Shut sandboxes down, and keep their disks");
        add_verb("kill", "kill", "Cut sandboxes' power, and keep their disks");
        add_verb("start", "start", "Boot stopped or failed sandboxes from their disks");
        CLI::App& copy = add(app_, "fork", "Copy a sandbox with its live processes, and print the new ids",
                             [this] { return fork(call_, name_, count_, sandbox_); });
        copy.add_option("sandbox", name_, sandbox_help)->required();
        copy.add_option("-n,--count", count_, "How many copies, up to 100 [1]")->type_name("N");
        copy.add_option("--name", sandbox_.name, "The copy's name; several are NAME-1, NAME-2 and so on");
        repeatable(copy.add_option("-m,--metadata", sandbox_.metadata, "A label besides the parent's"), "KEY=VALUE");
        repeatable(copy.add_option("-e,--env", sandbox_.env, "Set a variable for every new command"), "NAME=VALUE");
        repeatable(copy.add_option("--env-file", sandbox_.env_files, "Likewise, for those of this file"), "FILE");
        add_policy_options(copy);
        copy.footer("The copies have the parent's network policy, unless these options replace it.");
    }

    void add_snapshot_commands() {
        const auto add_take_options = [this](CLI::App& command) {
            command.add_flag("--disk-only", sandbox_.disk_only, "Save the disk, and not the memory");
            command.add_option("--label", label_, "A name to roll back to");
            return command.add_option("sandbox", name_, sandbox_help);
        };
        const auto take = [this] {
            if (!name_.empty()) return take_snapshot(call_, name_, sandbox_.disk_only, label_);
            note("name a sandbox, or see `berth snapshot --help`");
            return 2;
        };
        CLI::App& snapshot =
            add(app_, "snapshot", "Take a snapshot of a sandbox and print its id, or manage snapshots", take);
        add_take_options(snapshot);
        add_take_options(add(snapshot, "create", "Take a snapshot", take))->required();
        add(snapshot, "ls", "List snapshots", [this] {
            return list_snapshots(call_, label_);
        }).add_option("sandbox", label_, "Only this sandbox's");
        CLI::App& label = add(snapshot, "label", "Set or clear a label; a labelled snapshot is never expired",
                              [this] { return label_snapshot(call_, name_, label_); });
        label.add_option("snapshot", name_, "Its id or label")->required();
        label.add_option("label", label_, "The new label");
        add(snapshot, "rm", "Delete snapshots", [this] { return remove_snapshots(call_, names_); })
            .add_option("snapshot", names_, "Their ids or labels")
            ->required();

        CLI::App& back = add(app_, "rollback", "Return a sandbox to a snapshot of itself or of an ancestor",
                             [this] { return roll_back(call_, name_, label_.value_or(""), rollback_); });
        back.add_option("sandbox", name_, sandbox_help)->required();
        back.add_option("snapshot", label_, "The snapshot's id or label")->required();
        back.add_flag("--no-start", rollback_.no_start, "Leave it suspended or stopped");
        back.add_flag("--disk-only", rollback_.disk_only, "Boot the snapshot's disk, without its memory");
        back.add_flag("--revert-volumes", rollback_.revert_volumes, "Discard what it has written to its volumes since");
    }

    void add_pool_commands() {
        const auto show = [this] { return list_pools(call_); };
        CLI::App& pool = add(app_, "pool", "List or manage warm pools", show);
        add(pool, "ls", "List warm pools", show);
        CLI::App& set = add(pool, "set", "Keep VMs of a template and shape ready", [this] {
            return set_pool(call_, sandbox_.template_ref.value_or("base"), sandbox_.resources, count_);
        });
        set.add_option("size", count_, "How many")->required();
        set.add_option("-t,--template", sandbox_.template_ref, "The template's name [base]");
        add_resources(set);
        add(pool, "rm", "Disable and empty a warm pool", [this] { return remove_pool(call_, name_); })
            .add_option("pool", name_, "Its id")
            ->required();
    }

    void add_policy_commands() {
        CLI::App& policy =
            *add(app_, "policy", "Check, show, suggest or set network policies", nullptr).require_subcommand(1);
        CLI::App& check = add(policy, "check", "Explain whether a request would be allowed, and send nothing",
                              [this] { return check_policy(call_, question_, sandbox_); });
        check.footer("Exits with 0 if it is allowed, and with 3 if it is denied.");
        check.add_option("url", question_.url, "A URL, HOST:PORT, tcp://HOST:PORT or udp://IP:PORT")->required();
        check.add_option("-s,--sandbox", question_.sandbox, "Under this sandbox's policy, not the one of the flags");
        check.add_option("-X,--method", question_.method, "The request's method [GET]");
        check.add_option("--address", question_.address, "Suppose that the name resolves to this")->type_name("IP");
        check.add_option("-t,--template", sandbox_.template_ref, "Under this template's default [base]");
        check.add_option("--scope", sandbox_.network.scope, "The scope of the policy's secrets [the key's]")
            ->type_name("PATH");
        add_network_options(check);

        add(policy, "show", "Print a sandbox's policy as JSON", [this] { return show_policy(call_, name_); })
            .add_option("sandbox", name_, sandbox_help)
            ->required();
        add(policy, "suggest", "Print the narrowest policy that covers what a sandbox did or was denied",
            [this] { return suggest_policy(call_, name_); })
            .footer("It is JSON for --policy. Read it first: it allows whatever the sandbox has tried.")
            ->add_option("sandbox", name_, sandbox_help)
            ->required();
        CLI::App& set = add(policy, "set", "Replace a sandbox's policy, profiles and secrets, as `create` sets them",
                            [this] { return set_policy(call_, name_, sandbox_.network); });
        set.add_option("sandbox", name_, sandbox_help)->required();
        add_network_options(set);
        CLI::App& usual =
            add(policy, "default", "Print or replace the policy that a template gives new sandboxes", [this] {
                return default_policy(call_, sandbox_.template_ref.value_or("base"), sandbox_.network, switch_);
            });
        usual.add_flag("--clear", switch_, "Give it none: no internet, except through E2B's API");
        usual.add_option("template", sandbox_.template_ref, "Its name [base]");
        add_policy_options(usual);

        const auto show = [this] { return list_profiles(call_); };
        CLI::App& profile =
            add(app_, "profile", "List or manage egress profiles: named rules for sandboxes to add", show);
        add(profile, "ls", "List egress profiles", show);
        CLI::App& put = add(profile, "set", "Create or replace a profile, for running sandboxes too",
                            [this] { return set_profile(call_, name_, sandbox_.network); });
        put.add_option("name", name_, "Its name")->required();
        add_allow_options(put);
        add(profile, "rm", "Delete a profile", [this] { return remove_profile(call_, name_); })
            .add_option("name", name_, "Its name")
            ->required();
    }

    void add_source_options(CLI::App& set) {
        repeatable(set.add_option("--aws-service", secret_.aws_services,
                                  "It is an AWS key pair that signs for this service, such as s3"),
                   "NAME");
        repeatable(set.add_option("--aws-region", secret_.aws_regions, "And for this region; '*' for any"), "NAME");
        set.add_option("--oauth-token-url", secret_.oauth["token_url"],
                       "It is an OAuth 2 client that gets its tokens here")
            ->type_name("URL");
        set.add_option("--oauth-client-id", secret_.oauth["client_id"], "That client's id")->type_name("ID");
        repeatable(set.add_option("--oauth-scope", secret_.oauth_scopes, "A scope to ask for"), "NAME");
        set.add_option("--oauth-audience", secret_.oauth["audience"], "The audience to ask for");
        set.add_option("--oauth-resource", secret_.oauth["resource"], "The resource to ask for");
        set.add_option("--oauth-authentication", secret_.oauth["authentication"],
                       "client_secret_basic or client_secret_post [the first]")
            ->type_name("NAME");
        set.add_option("--from", secret_.from,
                       "Its value stays in vault:PATH[#FIELD] or aws_secrets_manager:ARN[#FIELD]")
            ->type_name("STORE:PATH");
        set.footer(
            "The value of an AWS key pair is KEY_ID:SECRET_KEY[:SESSION_TOKEN], or the JSON of `aws configure "
            "export-credentials`.\nThat of an OAuth client is its secret, or JSON with client_secret and "
            "refresh_token.");
    }

    void add_secret_commands() {
        const auto add_name = [this](CLI::App& command) {
            command.add_option("name", secret_.name, "The secret's name or id")->required();
            command.add_option("--scope", secret_.scope, "Such as /team/project [the key's]")->type_name("PATH");
        };
        const auto show = [this] { return list_secrets(call_); };
        CLI::App& secret = add(app_, "secret", "List or manage secrets", show);
        add(secret, "ls", "List secrets, without their values", show);
        CLI::App& set =
            add(secret, "set", "Create or rotate a secret, with the value from standard input or a file", [this] {
                // Not left to CLI11, which would print it.
                if (names_.empty() && !secret_.name.contains('=')) return set_secret(call_, secret_);
                note("a value is never an argument, where other users could see it: pipe it in, or use --file");
                return 2;
            });
        add_name(set);
        set.add_option("value", names_)->group("");
        repeatable(set.add_option("--host", secret_.hosts, "A name or '*.NAME' that it may go to, with [:PORTS]"),
                   "HOST");
        repeatable(set.add_option("--header", secret_.headers, "Send it only in the headers so named"), "NAME");
        repeatable(set.add_option("--query-parameter", secret_.query_parameters,
                                  "Send it in this parameter of a URL too; none for no more"),
                   "NAME");
        add_source_options(set);
        set.add_option("--rate-limit", secret_.rate_limit, "Such as 100/1m, or none")->type_name("REQUESTS/DURATION");
        set.add_option("-f,--file", secret_.file, "Read the value from this file")
            ->type_name("FILE")
            ->excludes("--from");
        CLI::Option* keep =
            set.add_flag("--keep-value", secret_.keep_value, "Only remove hosts or change the rate limit");
        for (CLI::Option* option : set.get_options()) {
            const std::string name = option->get_name();
            if (name == "--file" || name == "--from" || name.starts_with("--aws-") || name.starts_with("--oauth-"))
                keep->excludes(option);
        }
        add_name(add(secret, "rm", "Revoke a secret", [this] { return remove_secret(call_, secret_); }));
        add(secret, "rekey", "Seal everything under a new master key, and destroy the old one",
            [this] { return rotate_master_key(call_); });

        CLI::App& log =
            add(app_, "audit", "Print the audit log, oldest first", [this] { return audit(call_, audit_); });
        log.add_option("sandbox,-s,--sandbox", audit_.sandbox, "Only this sandbox's records");
        repeatable(log.add_option("--kind", audit_.kinds, "Only records of this kind, such as egress_denied"), "KIND");
        log.add_option("--host", audit_.host, "Only records whose host has this text in it");
        log.add_option("--since", audit_.since, "A time, or a duration such as 10m")->type_name("WHEN");
        log.add_option("-n,--limit", audit_.limit, "How many of the newest [100]")->check(CLI::Range(1, 1'000'000));
        log.add_flag("-f,--follow", audit_.follow, "Keep printing new records; with --json, one to a line");
    }

    void add_host_commands() {
        const std::string scratch_settings =
            "It starts a server of its own in the data directory. Of the other settings, that takes only cache-dir, "
            "runtime, firecracker, accelerator, cgroup-parent, guest-timeout and disk-reserve-mib.";
        add(
            app_, "serve", "Run the server in the foreground", [this] { return server::serve(call_.config, switch_); },
            true)
            .footer("SIGTERM ends the server and leaves sandboxes running, for the next one to adopt.")
            ->add_flag("--any-port", switch_, "If the default address is taken, listen on a free port");
        add(app_, "down", "Suspend every sandbox and stop the server, or drain a worker and stop it", [this] {
            return down(call_, switch_);
        }).add_flag("--force", switch_, "Stop a sandbox that cannot be suspended, which loses its memory");
        add(
            app_, "doctor", "Say what the server would use on this host, and what is missing",
            [this] { return doctor(call_); }, true);
        add(
            app_, "verify", "Test this installation's isolation and egress rules, against mock hosts",
            [this] { return verify(call_); }, true)
            .footer("Exits with 0 if both verdicts pass, with 3 if one fails, and with 1 if it cannot run.\n" +
                    scratch_settings);
        add(app_, "env", "Print the variables that point E2B's SDKs and CLI at this server",
            [this] { return print_e2b_environment(call_); })
            .footer("Use it as: eval \"$(berth env e2b)\"")
            ->add_option("client", name_, "e2b")
            ->required()
            ->check(CLI::IsMember({"e2b"}));
        CLI::App& database = *add(app_, "database", "Manage the database", nullptr).require_subcommand(1);
        add(
            database, "move", "Move this installation from SQLite to the empty PostgreSQL of --database",
            [this] { return move_database(call_); }, true);
        CLI::App& runtime = *add(app_, "runtime", "Manage the VMMs", nullptr).require_subcommand(1);
        CLI::App& install = add(
            runtime, "install", "Download the pinned release of Firecracker, and check it",
            [this] { return install_firecracker(call_, install_); }, true);
        install.add_option("name", name_, "firecracker")->required()->check(CLI::IsMember({"firecracker"}));
        install.add_option("--mirror", install_.mirror, "Get URL/vVERSION/ARCHIVE, not the official site's copy")
            ->type_name("URL")
            ->envname("BERTH_FIRECRACKER_MIRROR");
        install.add_option("--release", install_.release, "Add this version beside the pinned one, for its snapshots")
            ->type_name("VERSION");
        install.add_option("--sha256", install_.sha256, "Expect this checksum, for a build of your own")
            ->type_name("HEX");
        CLI::App& measure = add(
            app_, "bench", "Measure a server of its own against a bare VMM", [this] { return bench(call_, bench_); },
            true);
        measure.footer(scratch_settings);
        measure.add_option("suite", bench_.suites, "Any of create, pool, state, guest, memory and crowd [all]")
            ->check(CLI::IsMember({"create", "pool", "state", "guest", "memory", "crowd"}));
        measure.add_option("-n,--rounds", bench_.rounds, "Samples for each figure [50]")->check(CLI::Range(1, 10000));
        measure
            .add_option("--sandboxes", bench_.sandboxes,
                        "Idle ones to weigh. The crowd is twice as many paused, and 20 times as many suspended [100]")
            ->check(CLI::Range(1, 1000));
        measure
            .add_option("--floor-ms", bench_.floor_ms, "Judge by this floor, such as another version's [the measured]")
            ->check(CLI::PositiveNumber);
        measure.add_option("-o,--output", bench_.output, "Also write bench.json and bench.svg there")->type_name("DIR");
    }

    CLI::App app_{"Berth runs commands in microVMs that can be paused, saved and forked.", "berth"};
    std::function<int()> action_;
    server::Settings flags_;
    Invocation call_;
    SandboxOptions sandbox_;
    CommandOptions command_;
    WorkspaceOptions workspace_{*this, call_, sandbox_, command_};
    TenantOptions tenants_{*this, call_};
    NodeOptions nodes_{*this, call_};
    MonitorOptions monitor_{*this, call_};
    McpOptions mcp_{*this, call_, sandbox_};
    ListOptions list_;
    RollbackOptions rollback_;
    PolicyQuestion question_;
    SecretOptions secret_;
    AuditOptions audit_;
    InstallOptions install_;
    std::vector<std::string> after_dashes_;
    std::string name_;
    std::vector<std::string> names_;
    std::optional<std::string> label_;
    std::int64_t count_ = 1;
    BenchOptions bench_;
    bool switch_ = false;
};

}  // namespace
}  // namespace berth::cli

int main(int argc, char** argv) {
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    try {
        return berth::cli::CommandLine().run(argc, argv);
    } catch (const std::exception& error) {
        berth::cli::note(error.what());
        return 1;
    }
}
