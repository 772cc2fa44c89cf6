#include "cli/workspace_options.hpp"

namespace berth::cli {

void WorkspaceOptions::add_to(CLI::App& app) {
    CLI::App& terminal =
        shared_.add_command(app, "shell", "Open a shell in a sandbox, or in a new one that is then deleted",
                            [this] { return shell(call_, optional_, sandbox_, command_, session_); });
    terminal.footer("Typing ~. at the start of a line detaches, and leaves the shell running.");
    CLI::Option* existing = terminal.add_option("sandbox", optional_, sandbox_help);
    terminal.add_option("--attach", session_, "Return to this session")->type_name("ID")->needs(existing);
    shared_.add_process_options(terminal);
    shared_.add_sandbox_options(terminal);

    CLI::App& cp = shared_.add_command(app, "cp", "Copy a file or a tree into or out of a sandbox",
                                       [this] { return copy(call_, copy_); });
    cp.footer(
        "A copy goes into a destination that is a directory or ends in /, and otherwise takes its name.\nDIR/. copies "
        "only what is in DIR.");
    cp.add_option("source", copy_.from, "PATH or SANDBOX:PATH")->required();
    cp.add_option("destination", copy_.to, "SANDBOX:PATH or PATH")->required();
    cp.add_option("-u,--user", copy_.user, "Read or write as this user [the template's]");
    cp.add_flag("-L,--follow-link", copy_.follow, "If the source is a symbolic link, copy what it leads to");
    cp.add_flag("-q,--quiet", copy_.quiet, "Show no progress");
    cp.add_flag("-r,-R,-a")->group("");

    add_port_commands(app);
    add_volume_commands(app);
    add_template_commands(app);
}

void WorkspaceOptions::add_port_commands(CLI::App& app) {
    CLI::App& tunnel =
        shared_.add_command(app, "forward", "Listen on local ports, and pass their connections to a sandbox",
                            [this] { return forward(call_, first_, names_, optional_.value_or("127.0.0.1")); });
    tunnel.add_option("sandbox", first_, sandbox_help)->required();
    tunnel.add_option("ports", names_, "PORT or LOCAL:PORT; a LOCAL of 0 takes a free one")->required();
    tunnel.add_option("--address", optional_, "Listen here; whoever reaches it needs no key [127.0.0.1]")
        ->type_name("HOST");

    CLI::App& port =
        *shared_.add_command(app, "port", "Say who may reach a sandbox's ports by their host names", nullptr)
             .require_subcommand(1);
    shared_
        .add_command(port, "ls", "List the ports that have been opened or closed",
                     [this] { return list_ports(call_, first_); })
        .add_option("sandbox", first_, sandbox_help)
        ->required();
    const auto add_port = [this](CLI::App& command) {
        command.add_option("sandbox", first_, sandbox_help)->required();
        command.add_option("port", port_, "The port in the sandbox")->required()->check(CLI::Range(1, 65535));
    };
    add_port(shared_.add_command(port, "preview", "Print a link that lets one browser into a private port",
                                 [this] { return preview_port(call_, first_, port_); }));
    for (const bool open : {true, false}) {
        CLI::App& set =
            shared_.add_command(port, open ? "open" : "close",
                                open ? "Open a port, and print its URL" : "Refuse a port's host name to everyone",
                                [this, open] { return set_port(call_, first_, port_, open, switch_); });
        add_port(set);
        if (open) set.add_flag("--public", switch_, "Let anyone in, with no key");
    }
}

void WorkspaceOptions::add_volume_commands(CLI::App& app) {
    const auto show = [this] { return list_volumes(call_); };
    CLI::App& volume = shared_.add_command(app, "volume", "List or manage volumes: disks that outlive sandboxes", show);
    shared_.add_command(volume, "ls", "List volumes", show);
    CLI::App& make = shared_.add_command(volume, "create", "Create a volume",
                                         [this] { return create_volume(call_, first_, optional_, std::nullopt); });
    make.add_option("name", first_, "Its name")->required();
    make.add_option("size,--size", optional_, "Such as 512M or 100G [10G]")->type_name("SIZE");
    CLI::App& clone = shared_.add_command(volume, "clone", "Copy a volume",
                                          [this] { return create_volume(call_, second_, optional_, first_); });
    clone.add_option("volume", first_, "Its name or id")->required();
    clone.add_option("name", second_, "The copy's name")->required();
    clone.add_option("--size", optional_, "Make the copy larger")->type_name("SIZE");
    CLI::App& grow = shared_.add_command(volume, "grow", "Make a volume larger",
                                         [this] { return grow_volume(call_, first_, second_); });
    grow.add_option("volume", first_, "Its name or id")->required();
    grow.add_option("size,--size", second_, "Its new size, such as 20G")->type_name("SIZE")->required();
    shared_.add_command(volume, "rm", "Delete volumes", [this] { return remove_volumes(call_, names_); })
        .add_option("volume", names_, "Their names or ids")
        ->required();
}

void WorkspaceOptions::add_build_options(CLI::App& build) {
    build.footer(
        "The steps have the template's default network policy, which denies all, unless --allow or --policy is given.");
    build.add_option("name", build_.name, "NAME or NAME:TAG")->required();
    build.add_option("context", build_.context, "The directory that COPY reads [.]")->type_name("DIR");
    build.add_option("-f,--file", build_.dockerfile, "The Dockerfile [CONTEXT/Dockerfile]")->type_name("FILE");
    build.add_option("--image", build_.image, "Build from an image in a registry")->type_name("REFERENCE");
    build.add_option("--archive", build_.archive, "Build from an OCI archive, or one of `docker save`")
        ->type_name("FILE");
    build.add_option("--recipe", build_.recipe, "Build from a recipe in JSON")->type_name("FILE");
    build.add_option("--sandbox", build_.sandbox, "Build from a sandbox's disk")->type_name("SANDBOX");
    repeatable(build.add_option("--tag", build_.tags, "Give it this tag too"), "TAG");
    repeatable(build.add_option("--build-arg", build_.arguments, "Set an ARG; a name alone passes on your variable"),
               "NAME=VALUE");
    build.add_option("--target", build_.target, "Stop at this stage")->type_name("STAGE");
    build.add_flag("--no-cache", build_.no_cache, "Run every step again");
    build.add_option("--start", build_.start, "Have this running in each new sandbox; '' for nothing [the CMD]")
        ->type_name("COMMAND");
    build.add_option("--ready", build_.ready, "It is ready once this exits with 0 [the HEALTHCHECK]")
        ->type_name("COMMAND");
    build.add_option("--ready-timeout", build_.ready_timeout, "How long that may take [5m]")->type_name("DURATION");
    build.add_option("--timeout", build_.timeout, "How long the steps may take [1h]")->type_name("DURATION");
    build
        .add_option("--auth-file", build_.auth_file, "Logins for registries, in Docker's form [~/.docker/config.json]")
        ->type_name("FILE");
    shared_.add_resources(build);
    shared_.add_network_options(build);
}

void WorkspaceOptions::add_template_commands(CLI::App& app) {
    const auto show = [this] { return list_templates(call_); };
    CLI::App& all = shared_.add_command(app, "template", "List, build or delete templates", show);
    shared_.add_command(all, "ls", "List templates and their releases", show);
    add_build_options(shared_.add_command(all, "build", "Build a template, and print its digest",
                                          [this] { return build_template(call_, build_, sandbox_); }));
    shared_.add_command(all, "builds", "List builds, newest first", [this] { return list_builds(call_, optional_); })
        .add_option("template", optional_, "Only this template's");
    CLI::App& logs = shared_.add_command(all, "logs", "Print a build's log",
                                         [this] { return show_build_log(call_, first_, build_log_); });
    logs.add_option("build", first_, "Its id, or a template's name for its newest")->required();
    CLI::Option* follow =
        logs.add_flag("-f,--follow", build_log_.follow, "Keep printing until it ends, and exit with 1 if it fails");
    logs.add_flag("--source", build_log_.source, "Print its Dockerfile or recipe instead")->excludes(follow);
    CLI::App& tag = shared_.add_command(all, "tag", "Move a tag to a release",
                                        [this] { return tag_template(call_, first_, second_); });
    tag.add_option("release", first_, "NAME:TAG or NAME@sha256:HEX")->required();
    tag.add_option("tag", second_, "The tag to give it")->required();
    shared_
        .add_command(all, "rm", "Delete templates or releases; their sandboxes go on",
                     [this] { return remove_templates(call_, names_); })
        .add_option("template", names_,
                    "NAME for all of it, NAME@sha256:HEX for a release, or NAME:TAG for a tag, and its release if that "
                    "has no other")
        ->required();
    shared_.add_command(all, "prune", "Drop the cached build steps and the uploads",
                        [this] { return clear_build_cache(call_); });
}

}  // namespace berth::cli
