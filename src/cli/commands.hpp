// The commands of the `berth` program. Each returns its exit code, or throws.
#pragma once

#include "cli/config.hpp"

namespace berth::cli {

struct Invocation {
    Config config;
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
};

struct ListOptions {
    std::vector<std::string> states;
    std::vector<std::string> metadata;
    bool quiet = false;
};

struct PolicyQuestion {
    std::string url;
    std::optional<std::string> sandbox;
    std::optional<std::string> method;
    std::optional<std::string> address;
};

struct SecretOptions {
    std::string name;
    std::string scope = "/";
    std::vector<std::string> hosts;
    std::vector<std::string> headers;
    std::optional<std::string> rate_limit;
    std::optional<std::string> file;
    bool keep_value = false;
};

struct AuditOptions {
    std::optional<std::string> sandbox;
    std::vector<std::string> kinds;
    std::optional<std::string> since;
    std::size_t limit = 100;
    bool follow = false;
};

struct InstallOptions {
    std::optional<std::string> mirror;
    std::optional<std::string> sha256;
};

int install_firecracker(const Invocation& call, const InstallOptions& options);

/// With `any_port`, a default address that is taken gives way to a free port.
int serve(const Config& config, bool any_port);
int down(const Invocation& call, bool force);
int doctor(const Invocation& call);
int verify(const Invocation& call);

int run(const Invocation& call, const SandboxOptions& sandbox, const CommandOptions& command);
int exec(const Invocation& call, const std::string& sandbox, const CommandOptions& command);

int create(const Invocation& call, const SandboxOptions& options);
int list(const Invocation& call, const ListOptions& options);
int inspect(const Invocation& call, const std::string& sandbox);

/// `verb` is `delete`, or one that needs no body.
int apply_verb(const Invocation& call, const std::string& verb, const std::vector<std::string>& sandboxes);
int fork(const Invocation& call, const std::string& sandbox, std::int64_t count);

int take_snapshot(const Invocation& call, const std::string& sandbox, bool disk_only,
                  const std::optional<std::string>& label);
int list_snapshots(const Invocation& call, const std::optional<std::string>& sandbox);
int label_snapshot(const Invocation& call, const std::string& snapshot, const std::optional<std::string>& label);
int remove_snapshots(const Invocation& call, const std::vector<std::string>& snapshots);
int roll_back(const Invocation& call, const std::string& sandbox, const std::string& snapshot, bool restart,
              bool disk_only);

int list_pools(const Invocation& call);
int set_pool(const Invocation& call, const std::string& template_name, const Resources& resources, std::int64_t size);
int remove_pool(const Invocation& call, const std::string& pool);

int check_policy(const Invocation& call, const PolicyQuestion& question, const SandboxOptions& options);
int show_policy(const Invocation& call, const std::string& sandbox);
int set_policy(const Invocation& call, const std::string& sandbox, const NetworkOptions& options);
int default_policy(const Invocation& call, const std::string& template_name, const NetworkOptions& options);
int list_profiles(const Invocation& call);
int set_profile(const Invocation& call, const std::string& name, const NetworkOptions& options);
int remove_profile(const Invocation& call, const std::string& name);

int set_secret(const Invocation& call, const SecretOptions& options);
int list_secrets(const Invocation& call);
int remove_secret(const Invocation& call, const SecretOptions& options);
int rotate_master_key(const Invocation& call);
int audit(const Invocation& call, const AuditOptions& options);

int bench(const Invocation& call, const std::string& suite, std::int64_t rounds);

}  // namespace berth::cli
