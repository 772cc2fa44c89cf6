// Settings. Each is a flag, a BERTH_* variable and a key of berth.toml, in that order of precedence.
#pragma once

#include <map>
#include <span>

#include "base/fs/files.hpp"
#include "http/message.hpp"
#include "model/shape.hpp"

namespace berth::server {

/// By the flag's name, without its dashes in front.
using Settings = std::map<std::string, std::string>;

struct SettingInfo {
    std::string_view name;
    std::string_view placeholder;  ///< Empty for a switch.
    std::string_view fallback;
    std::string_view help;
    bool for_clients = false;
};

std::span<const SettingInfo> all_settings();

/// `BERTH_DATA_DIR` for `data-dir`.
std::string variable_of(std::string_view name);

/// Throws, naming `source` and the line, on a syntax error or an unknown key.
Settings parse_config_file(std::string_view text, const std::string& source);

struct ClusterConfig {
    Path join_token;  ///< Empty: the data directory's.
    std::string listen;
    std::string advertise;
    Millis lease{};
    std::vector<std::string> seeds;
    std::string node_name;
    std::optional<Millis> drain_on_exit;
};

struct SecretStoresConfig {
    std::string vault_url;
    Path vault_token_file;
    std::string vault_namespace;
    Millis cache_time{};
};

struct TelemetryConfig {
    std::string log_level;
    bool log_as_json = false;
    std::string traces_url;
    http::Headers traces_headers;
};

struct Config {
    Path data_dir;
    Path cache_dir;
    bool data_dir_chosen = false;
    std::string database;  ///< Empty: SQLite.
    std::string object_store;
    std::int64_t object_cache = 0;
    Millis object_sweep_interval{};
    Millis object_retry_time{};
    std::string base_revision;
    std::string role;
    Path admin_token;
    ClusterConfig cluster;
    TelemetryConfig telemetry;
    std::string url;
    std::string token;
    std::string listen;
    bool listen_chosen = false;
    std::string runtime;
    std::map<std::string, Path> vmm_programs;  ///< By runtime. The setting for each has the runtime's name.
    std::string accelerator;
    bool strict_runtime = false;
    std::int64_t warm_pool = 0;
    Millis queue_timeout{};
    Millis e2b_queue_timeout{};
    std::optional<std::int64_t> builds_at_once;
    std::int64_t standby_vmms = 0;
    std::string cpu_baseline;
    bool vmm_diffs = false;
    double memory_overcommit = 1;
    std::optional<std::int64_t> memory_reserve_mib;
    std::int64_t disk_reserve = 0;
    Millis guest_timeout{};
    Shape largest;
    std::string cgroup_parent;
    std::int64_t disk_bytes_per_second = 0;
    std::int64_t disk_iops = 0;
    std::int64_t network_bytes_per_second = 0;

    std::vector<std::string> resolvers;
    std::vector<std::string> resolver_backends;
    Path upstream_ca;
    std::string upstream_proxy;
    std::vector<std::string> open_ranges;
    std::vector<std::string> closed_ranges;
    std::vector<std::string> services;  ///< Each `NAME=URL`.
    SecretStoresConfig secret_stores;
    Millis ca_rotation{};
    Path key_file;
    Millis audit_retention{};
    std::int64_t audit_max_records = 0;

    std::string domain;
    bool tls = false;
    bool allow_plain_http = false;
    Path tls_cert;  ///< Empty: one that Berth makes.
    Path tls_key;

    /// As given, for passing on to a server.
    Settings flags;

    /// Throws `invalid_request`, naming the setting and where its value came from. With `report`, a mistake in the
    /// data directory's own file is only reported, so that it cannot keep a server from being stopped.
    static Config load(const Settings& flags, void (*report)(std::string_view) = nullptr);
};

}  // namespace berth::server
