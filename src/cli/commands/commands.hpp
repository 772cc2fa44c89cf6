// The commands of the `berth` program. Each returns its exit code, or throws.
#pragma once

#include "server/config.hpp"

namespace berth::cli {

struct Invocation {
    server::Config config;
    bool json = false;
};

struct NetworkOptions {
    std::vector<std::string> allow;
    std::vector<std::string> deny;
    std::vector<std::string> exempt;
    std::vector<std::string> profiles;
    std::vector<std::string> secrets;
    std::optional<std::string> policy_file;
    std::optional<std::string> scope;
};

struct SandboxOptions {
    std::optional<std::string> name;
    std::optional<std::string> template_ref;
    std::optional<std::string> snapshot;
    bool disk_only = false;
    Resources resources;
    std::vector<std::string> env;
    std::vector<std::string> env_files;
    std::vector<std::string> volumes;
    std::vector<std::string> metadata;
    std::optional<std::string> idle_timeout;
    std::optional<std::string> idle_action;
    NetworkOptions network;
};

struct CommandOptions {
    std::vector<std::string> argv;
    std::vector<std::string> env;
    std::optional<std::string> cwd;
    std::optional<std::string> user;
    std::optional<std::string> timeout;
    std::vector<std::string> env_files;
    bool with_stdin = false;
    bool with_terminal = false;
};

struct CopyOptions {
    std::string from;
    std::string to;
    std::optional<std::string> user;
    bool follow = false;
    bool quiet = false;
};

struct BuildOptions {
    std::string name;
    std::optional<std::string> context;
    std::optional<std::string> dockerfile;
    std::optional<std::string> recipe;
    std::optional<std::string> image;
    std::optional<std::string> archive;
    std::optional<std::string> sandbox;
    std::vector<std::string> tags;
    std::vector<std::string> arguments;
    std::optional<std::string> target;
    std::optional<std::string> start;
    std::optional<std::string> ready;
    std::optional<std::string> ready_timeout;
    std::optional<std::string> timeout;
    std::optional<std::string> auth_file;
    bool no_cache = false;
};

struct BuildLogOptions {
    bool follow = false;
    bool source = false;
};

struct ListOptions {
    std::vector<std::string> states;
    std::vector<std::string> metadata;
    bool quiet = false;
    bool all_orgs = false;
};

struct RollbackOptions {
    bool no_start = false;
    bool disk_only = false;
    bool revert_volumes = false;
};

struct PolicyQuestion {
    std::string url;
    std::optional<std::string> sandbox;
    std::optional<std::string> method;
    std::optional<std::string> address;
};

struct SecretOptions {
    std::string name;
    std::optional<std::string> scope;
    std::vector<std::string> hosts;
    std::vector<std::string> headers;
    std::vector<std::string> query_parameters;
    std::vector<std::string> aws_services;
    std::vector<std::string> aws_regions;
    std::map<std::string, std::optional<std::string>> oauth;  ///< By the API's names.
    std::vector<std::string> oauth_scopes;
    std::optional<std::string> from;
    std::optional<std::string> rate_limit;
    std::optional<std::string> file;
    bool keep_value = false;
};

struct AuditOptions {
    std::optional<std::string> sandbox;
    std::vector<std::string> kinds;
    std::optional<std::string> since;
    std::optional<std::string> host;
    std::size_t limit = 100;
    bool follow = false;
};

struct InstallOptions {
    std::optional<std::string> mirror;
    std::optional<std::string> sha256;
    std::optional<std::string> release;
};

int install_firecracker(const Invocation& call, const InstallOptions& options);

int down(const Invocation& call, bool force);
int print_e2b_environment(const Invocation& call);
int move_database(const Invocation& call);
int doctor(const Invocation& call);
int verify(const Invocation& call);

int run(const Invocation& call, const SandboxOptions& sandbox, const CommandOptions& command);
int exec(const Invocation& call, const std::string& sandbox, const CommandOptions& command);

/// With no sandbox, in a new one. With `session`, it attaches to that again.
int shell(const Invocation& call, const std::optional<std::string>& sandbox, const SandboxOptions& fresh,
          CommandOptions command, const std::optional<std::string>& session);

int copy(const Invocation& call, const CopyOptions& options);
int forward(const Invocation& call, const std::string& sandbox, const std::vector<std::string>& ports,
            const std::string& address);
int list_ports(const Invocation& call, const std::string& sandbox);
int set_port(const Invocation& call, const std::string& sandbox, int port, bool open, bool is_public);
int preview_port(const Invocation& call, const std::string& sandbox, int port);

int list_volumes(const Invocation& call);
/// With `source`, a clone.
int create_volume(const Invocation& call, const std::string& name, const std::optional<std::string>& size,
                  const std::optional<std::string>& source);
int grow_volume(const Invocation& call, const std::string& volume, const std::string& size);
int remove_volumes(const Invocation& call, const std::vector<std::string>& volumes);

int build_template(const Invocation& call, const BuildOptions& options, const SandboxOptions& sandbox);
int list_templates(const Invocation& call);
int tag_template(const Invocation& call, const std::string& reference, const std::string& tag);
int remove_templates(const Invocation& call, const std::vector<std::string>& references);
int list_builds(const Invocation& call, const std::optional<std::string>& name);
int show_build_log(const Invocation& call, const std::string& reference, const BuildLogOptions& options);
int clear_build_cache(const Invocation& call);

int create(const Invocation& call, const SandboxOptions& options);
int list(const Invocation& call, const ListOptions& options);
int inspect(const Invocation& call, const std::string& sandbox);

/// `verb` is `delete`, or one that needs no body.
int apply_verb(const Invocation& call, const std::string& verb, const std::vector<std::string>& sandboxes);
int apply_verb_to_matches(const Invocation& call, const std::string& verb, const std::vector<std::string>& metadata);
int remove_from_any_org(const Invocation& call, const std::vector<std::string>& sandboxes, bool force);
int fork(const Invocation& call, const std::string& sandbox, std::int64_t count, const SandboxOptions& options);

int take_snapshot(const Invocation& call, const std::string& sandbox, bool disk_only,
                  const std::optional<std::string>& label);
int list_snapshots(const Invocation& call, const std::optional<std::string>& sandbox);
int label_snapshot(const Invocation& call, const std::string& snapshot, const std::optional<std::string>& label);
int remove_snapshots(const Invocation& call, const std::vector<std::string>& snapshots);
int roll_back(const Invocation& call, const std::string& sandbox, const std::string& snapshot,
              const RollbackOptions& options);

int list_pools(const Invocation& call);
int set_pool(const Invocation& call, const std::string& template_name, const Resources& resources, std::int64_t size);
int remove_pool(const Invocation& call, const std::string& pool);

int check_policy(const Invocation& call, const PolicyQuestion& question, const SandboxOptions& options);
int show_policy(const Invocation& call, const std::string& sandbox);
int suggest_policy(const Invocation& call, const std::string& sandbox);
int set_policy(const Invocation& call, const std::string& sandbox, const NetworkOptions& options);
int default_policy(const Invocation& call, const std::string& template_name, const NetworkOptions& options, bool clear);
int list_profiles(const Invocation& call);
int set_profile(const Invocation& call, const std::string& name, const NetworkOptions& options);
int remove_profile(const Invocation& call, const std::string& name);

int set_secret(const Invocation& call, const SecretOptions& options);
int list_secrets(const Invocation& call);
int remove_secret(const Invocation& call, const SecretOptions& options);
int rotate_master_key(const Invocation& call);
int audit(const Invocation& call, const AuditOptions& options);

struct BenchOptions {
    std::vector<std::string> suites;  ///< None: all.
    std::int64_t rounds = 50;
    std::int64_t sandboxes = 100;
    std::optional<double> floor_ms;
    std::string output;
};
int bench(const Invocation& call, const BenchOptions& options);

}  // namespace berth::cli
