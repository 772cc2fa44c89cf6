#include "server/config.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <array>
#include <charconv>

#include "base/environment.hpp"
#include "model/egress/egress_rules.hpp"
#include "vmm/registry/registry.hpp"

namespace berth::server {
namespace {

constexpr auto settings = std::to_array<SettingInfo>({
    {"data-dir", "DIR", "/var/lib/berth", "Where the server keeps its state", true},
    {"config", "FILE", "", "Settings file [DATA_DIR/berth.toml, over /etc/berth/berth.toml]", true},
    {"url", "URL", "", "Use this server, with the key in BERTH_TOKEN, and not the local one", true},
    {"queue-timeout", "DURATION", "10m", "How long a create, wake or fork waits for room; 0 not to wait", true},
    {"listen", "HOST:PORT", "127.0.0.1:8080", "Address of the API"},
    {"allow-plain-http", "", "false", "Let API keys travel without TLS to or from another host", true},
    {"domain", "NAME", "localhost", "Ports are served as PORT-ID.NAME"},
    {"tls", "", "false", "Serve TLS too, with a wildcard certificate that Berth makes"},
    {"tls-cert", "FILE", "", "Serve TLS with this certificate and its chain, in PEM"},
    {"tls-key", "FILE", "", "Its key [the same file]"},
    {"database", "URL", "", "Keep the state in this PostgreSQL, as in postgresql://USER@HOST/NAME [SQLite]"},
    {"object-store", "URL", "", "Keep snapshots, templates and volumes in s3://BUCKET/PREFIX or file:///PATH too"},
    {"object-cache-mib", "MIB", "102400", "How much of what is in the object store stays on this host"},
    {"object-sweep-interval", "DURATION", "10m", "How often what has been deleted is removed from the object store"},
    {"object-retry-time", "DURATION", "90s", "How long a request to the object store is tried before its work fails"},
    {"role", "NAME", "all", "all, or in a cluster api or worker"},
    {"admin-token-file", "FILE", "", "Holds the first API key [DATA_DIR/admin.token]", true},
    {"join-token-file", "FILE", "", "Holds the secret with which workers join [DATA_DIR/join.token]"},
    {"cluster-listen", "HOST:PORT", "127.0.0.1:7443", "Where a replica listens for workers"},
    {"advertise", "HOST:PORT", "", "Where workers reach this very replica [cluster-listen]"},
    {"lease", "DURATION", "90s", "How long a worker runs its VMs without word from a replica"},
    {"join", "HOST:PORT,...", "", "For a worker: the cluster-listen of one or more replicas"},
    {"node-name", "NAME", "", "A worker's name [the host's]"},
    {"drain-on-exit", "DURATION", "", "On SIGTERM, a worker waits up to this long for its sandboxes to be moved"},
    {"cache-dir", "DIR", "/var/cache/berth", "Where built templates are kept, for all servers of this host"},
    {"base-revision", "TEXT", "", "Give it a new value to have the template base built anew, with current packages"},
    {"runtime", "NAME", "auto", "auto, firecracker or qemu"},
    {"firecracker", "PATH", "", "The program, or a directory with it and its jailer [the installed one, else PATH's]"},
    {"accelerator", "NAME", "auto", "auto, kvm or emulated"},
    {"strict-runtime", "", "false", "Refuse a create that asks for a runtime which this host lacks"},
    {"warm-pool", "N", "0", "VMs of the template base to keep ready"},
    {"standby-vmms", "N", "2", "VMMs to start ahead for any template, and as many again for the latest"},
    {"cpu-baseline", "NAME", "host", "What guests see of the CPU: host, x86-64-v3 or x86-64-v4"},
    {"firecracker-diffs", "", "false", "Ask Firecracker for a snapshot's changed pages, as before Linux 6.7"},
    {"memory-overcommit", "RATIO", "1", "Memory promised to VMs, over the memory that the host has for them"},
    {"memory-reserve-mib", "MIB", "", "With less available, idle sandboxes are suspended [a tenth, 320 to 4096]"},
    {"disk-reserve-mib", "MIB", "1024", "Disk space to leave to the host"},
    {"guest-timeout", "DURATION", "60s", "How long a guest may be silent before its sandbox counts as failed"},
    {"e2b-queue-timeout", "DURATION", "20s", "How long a request on E2B's routes waits for room before its 429"},
    {"builds-at-once", "N", "",
     "How many builds run at a time, if there is memory for them [the workers' cores, at least 2]"},
    {"max-vcpu", "N", "32", "Most vCPUs of a sandbox"},
    {"max-memory-mib", "MIB", "8192", "Most memory of a sandbox"},
    {"max-disk-mib", "MIB", "131072", "Largest disk of a sandbox"},
    {"cgroup-parent", "PATH", "auto", "The cgroup to put VMs under, or auto, or none for no limits"},
    {"disk-mib-per-second", "N", "500", "Disk traffic of a sandbox; 0 for no limit"},
    {"disk-iops", "N", "50000", "Disk requests of a sandbox in a second; 0 for no limit"},
    {"network-mib-per-second", "N", "250", "Network traffic of a sandbox, each way; 0 for no limit"},
    {"resolver", "IP:PORT,...", "", "DNS servers for the gateways [those of /etc/resolv.conf]"},
    {"resolver-backends", "CIDR,...", "", "Where the host may send DNS in place of a resolver, as Cilium does"},
    {"upstream-ca", "FILE", "", "Root certificates that the gateways trust besides the host's"},
    {"upstream-proxy", "URL", "", "An http:// or socks5:// proxy for the gateways to dial through"},
    {"open-ranges", "CIDR,...", "", "Private ranges that policies may allow"},
    {"closed-ranges", "CIDR,...", "", "Ranges that no policy may allow"},
    {"services", "NAME=URL,...", "", "Servers behind the perimeter that a policy may allow by these names"},
    {"vault-url", "URL", "", "The HashiCorp Vault that secrets may refer to"},
    {"vault-token-file", "FILE", "", "Holds its token, and is read for each request"},
    {"vault-namespace", "NAME", "", "The namespace in it"},
    {"secret-cache", "DURATION", "30s", "How long a value from Vault or AWS Secrets Manager is used"},
    {"ca-rotation", "DURATION", "1d", "How often the worker's intermediate CA is replaced"},
    {"key-file", "FILE", "", "The master key of secrets, variables and header rules [DATA_DIR/master.key]"},
    {"audit-retention", "DURATION", "30d", "How long audit records are kept"},
    {"audit-max-records", "N", "10000", "Most audit records of each kind for one sandbox"},
    {"log-level", "NAME", "info", "debug, which adds a line for each request, info, warning or error"},
    {"log-format", "NAME", "text", "text or json"},
    {"otlp-endpoint", "URL", "", "Send traces to this collector, as in http://localhost:4318"},
});

/// The layers of settings, and typed access that says where a bad value came from.
class Layers {
public:
    Layers(const Settings& flags, bool with_file) : flags_(flags) {
        if (!with_file) return;
        const std::string chosen = text("config");
        for (const Path& path : chosen.empty()
                                    ? std::vector<Path>{Path(text("data-dir")) / "berth.toml", "/etc/berth/berth.toml"}
                                    : std::vector<Path>{chosen}) {
            // Either may hold a password, so a client need not be able to read it.
            if (chosen.empty() && ::access(path.c_str(), R_OK) != 0) continue;
            for (const auto& [name, value] : parse_config_file(read_file(path, mib), path))
                from_files_.emplace(name, Found{value, name + " in " + path.string(), path});
        }
    }

    bool is_set(const std::string& name) const { return !find(name).source.empty(); }
    /// For this command, and not by a file that every command reads.
    bool is_chosen(const std::string& name) const {
        return is_set(name) && (find(name).file.empty() || is_set("config"));
    }
    std::string text(const std::string& name) const { return find(name).value; }

    /// A relative path in the file is relative to the file.
    Path path(const std::string& name) const {
        const Found found = find(name);
        if (found.value.empty()) throw invalid(name, "a path");
        const Path base = found.file.parent_path();
        const Path resolved = std::filesystem::weakly_canonical(std::filesystem::absolute(base / found.value));
        return resolved.has_filename() ? resolved : resolved.parent_path();
    }

    std::int64_t integer(const std::string& name, std::int64_t least, std::int64_t most) const {
        const std::int64_t value = parse_integer(trim(text(name))).value_or(least - 1);
        if (value < least || value > most)
            throw invalid(name, fmt::format("a whole number from {} to {}", least, most));
        return value;
    }

    /// Items with commas between, each as `canonical` gives it back.
    std::vector<std::string> list(const std::string& name, const std::string& expected,
                                  const std::function<std::optional<std::string>(std::string_view)>& canonical) const {
        std::vector<std::string> items;
        for (const std::string& item : split(text(name), ',')) {
            if (trim(item).empty()) continue;
            std::optional<std::string> parsed = canonical(trim(item));
            if (!parsed) throw invalid(name, expected);
            items.push_back(std::move(*parsed));
        }
        return items;
    }

    /// Without a final slash. It may be empty.
    std::string url(const std::string& name) const {
        std::string value(trim(text(name)));
        while (value.ends_with('/')) value.pop_back();
        if (!value.empty() && !value.starts_with("http://") && !value.starts_with("https://"))
            throw invalid(name, "an http or https URL");
        return value;
    }

    double ratio(const std::string& name) const {
        const std::string written(trim(text(name)));
        double value = 0;
        const char* end = std::from_chars(written.data(), written.data() + written.size(), value).ptr;
        const bool valid = *end == '\0' && value > 0 && value <= 1000;
        if (!valid) throw invalid(name, "a number above 0 and up to 1000, such as 1.5");
        return value;
    }

    Millis duration(const std::string& name) const {
        const Millis value = parse_duration(trim(text(name))).value_or(0s);
        if (value < 1s) throw invalid(name, "a duration of 1s or more, such as 30s or 2m");
        return value;
    }

    std::string one_of(const std::string& name, const std::vector<std::string>& choices) const {
        std::string value = to_lower(trim(text(name)));
        if (std::ranges::count(choices, value) == 0) throw invalid(name, "one of " + join(choices, ", "));
        return value;
    }

    Error invalid(const std::string& name, const std::string& expected) const {
        return {Code::invalid_request, find(name).source + " must be " + expected + ", not " + quote(text(name))};
    }

private:
    struct Found {
        std::string value;
        std::string source;
        Path file;
    };

    Found find(const std::string& name) const {
        if (flags_.contains(name)) return {flags_.at(name), "--" + name};
        if (std::string value = environment_variable(variable_of(name)); !value.empty())
            return {std::move(value), variable_of(name)};
        if (from_files_.contains(name)) return from_files_.at(name);
        return {std::string(std::ranges::find(settings, name, &SettingInfo::name)->fallback), ""};
    }

    const Settings& flags_;
    std::map<std::string, Found> from_files_;
};

std::optional<std::string> as_text(const toml::node& node) {
    if (node.is_string()) return node.value<std::string>();
    if (const auto* list = node.as_array(); list != nullptr && (list->empty() || list->is_homogeneous<std::string>())) {
        std::string items;
        for (const toml::node& item : *list) items += item.value_or(std::string()) + ",";
        return items;
    }
    if (const auto* value = node.as_boolean()) return value->get() ? "true" : "false";
    if (const auto* value = node.as_integer()) return std::to_string(value->get());
    if (const auto* value = node.as_floating_point()) return fmt::format("{}", value->get());
    return std::nullopt;
}

}  // namespace

std::span<const SettingInfo> all_settings() { return settings; }

std::string variable_of(std::string_view name) {
    std::string variable = "BERTH_";
    for (const char c : name) variable += c == '-' ? '_' : static_cast<char>(c - 'a' + 'A');
    return variable;
}

Settings parse_config_file(std::string_view text, const std::string& source) {
    if (!is_utf8(text) || text.contains('\0'))
        throw Error(Code::invalid_request, source + " is not UTF-8 text: save it as UTF-8");
    const auto problem = [&](const toml::source_region& where, std::string_view what) {
        return Error(Code::invalid_request, fmt::format("{}, line {}: {}", source, where.begin.line, what));
    };
    toml::table table;
    try {
        table = toml::parse(text);
    } catch (const toml::parse_error& error) {
        throw problem(error.source(),
                      std::string(error.description()) + R"(; a line looks like listen = "127.0.0.1:8080")");
    }
    Settings found;
    for (const auto& [key, node] : table) {
        std::string name = to_lower(key.str());
        std::ranges::replace(name, '_', '-');
        if (std::ranges::count(settings, name, &SettingInfo::name) == 0 || name == "config") {
            throw problem(key.source(), "unknown setting " + quote(key.str()) + "; see `berth serve --help`");
        }
        const std::optional<std::string> value = as_text(node);
        if (!value) throw problem(key.source(), name + " must be a string, a number, a boolean or a list of strings");
        if (!found.emplace(name, *value).second) throw problem(key.source(), name + " is set twice");
    }
    return found;
}

namespace {

std::optional<std::string> canonical_range(std::string_view text) {
    const std::optional<Cidr> range = Cidr::parse(text);
    return range && !range->first().is_v6() ? std::optional(range->str()) : std::nullopt;
}

/// One that lies in a reserved range would do nothing.
std::optional<std::string> range_to_open(std::string_view text) {
    const auto holds_it = [&](const char* reserved) {
        return Cidr::parse(reserved).value_or(Cidr()).contains(Cidr::parse(text).value_or(Cidr()));
    };
    return std::ranges::any_of(reserved_ranges(), holds_it) ? std::nullopt : canonical_range(text);
}

std::optional<std::string> canonical_server(std::string_view text) {
    return SocketAddress::parse(text, 53).transform(&SocketAddress::str);
}

std::optional<std::string> host_and_port(std::string_view text) {
    const std::size_t colon = text.rfind(':');
    const bool valid =
        colon != std::string_view::npos && colon != 0 && parse_port(text.substr(colon + 1)) &&
        to_lower(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-:[]") == std::string::npos;
    return valid ? std::optional(to_lower(text)) : std::nullopt;
}

ClusterConfig read_cluster(const Layers& layers) {
    const std::string expected = "HOST:PORT, such as 10.0.0.1:7443";
    const std::vector<std::string> advertised = layers.list("advertise", expected, host_and_port);
    if (advertised.size() > 1) throw layers.invalid("advertise", expected);
    const Millis lease = layers.duration("lease");
    if (lease < 5s || lease > 1h) throw layers.invalid("lease", "from 5s to 1h");
    return {.join_token = layers.is_set("join-token-file") ? layers.path("join-token-file") : Path(),
            .listen = std::string(trim(layers.text("cluster-listen"))),
            .advertise = join(advertised, ""),
            .lease = lease,
            .seeds = layers.list("join", expected, host_and_port),
            .node_name = std::string(trim(layers.text("node-name"))),
            .drain_on_exit =
                layers.is_set("drain-on-exit") ? std::optional(layers.duration("drain-on-exit")) : std::nullopt};
}

SecretStoresConfig read_secret_stores(const Layers& layers) {
    const std::string name_space(trim(layers.text("vault-namespace")));
    if (printable(name_space) != name_space) throw layers.invalid("vault-namespace", "a path such as admin/team");
    const Millis cache_time = layers.duration("secret-cache");
    if (cache_time > 1h) throw layers.invalid("secret-cache", "from 1s to 1h");
    return {layers.url("vault-url"), layers.is_set("vault-token-file") ? layers.path("vault-token-file") : Path(),
            name_space, cache_time};
}

TelemetryConfig read_telemetry(const Layers& layers) {
    TelemetryConfig telemetry{layers.one_of("log-level", {"debug", "info", "warning", "error"}),
                              layers.one_of("log-format", {"text", "json"}) == "json", layers.url("otlp-endpoint")};
    if (telemetry.traces_url.empty()) return telemetry;
    if (!telemetry.traces_url.ends_with("/v1/traces")) telemetry.traces_url += "/v1/traces";
    for (const std::string& pair : split(environment_variable("OTEL_EXPORTER_OTLP_HEADERS"), ',')) {
        const std::string header = percent_decode(trim(pair));
        const std::size_t equals = header.find('=');
        if (header.empty()) continue;
        // Not quoted, since it may hold a key.
        if (equals == 0 || equals == std::string::npos || printable(header, 8000) != header)
            throw Error(Code::invalid_request, "OTEL_EXPORTER_OTLP_HEADERS must be NAME=VALUE, with commas between");
        telemetry.traces_headers.emplace_back(trim(header.substr(0, equals)), trim(header.substr(equals + 1)));
    }
    return telemetry;
}

Config read_config(const Layers& layers, const Settings& flags) {
    std::vector<std::string> runtimes{"auto"};
    std::map<std::string, Path> programs;
    for (const vmm::Driver& driver : vmm::drivers()) {
        const std::string& name = runtimes.emplace_back(driver.name);
        if (std::ranges::count(all_settings(), name, &SettingInfo::name) != 0 && layers.is_set(name))
            programs[name] = layers.path(name);
    }
    const std::vector<std::string> domains =
        layers.list("domain", "a host name, such as sandboxes.example.com", typed_name);
    if (domains.size() != 1) throw layers.invalid("domain", "one host name");
    const std::string cgroup_parent(trim(layers.text("cgroup-parent")));
    if (cgroup_parent != "auto" && cgroup_parent != "none" &&
        (!cgroup_parent.starts_with('/') || cgroup_parent.contains("..")))
        throw layers.invalid("cgroup-parent", "auto, none, or a path from the top of the cgroups such as /berth.slice");
    const auto is_on = [&](const std::string& name) {
        const std::string value = layers.one_of(name, {"true", "false", "1", "0"});
        return value == "true" || value == "1";
    };
    const Path certificate = layers.is_set("tls-cert") ? layers.path("tls-cert") : Path();
    if (certificate.empty() && layers.is_set("tls-key")) throw layers.invalid("tls-key", "given with tls-cert");
    const std::string database(trim(layers.text("database")));
    // Not quoted, since it may hold a password.
    if (!database.empty() && !database.starts_with("postgresql://") && !database.starts_with("postgres://"))
        throw Error(Code::invalid_request, "the setting database must be a URL that starts with postgresql://");
    return {.data_dir = layers.path("data-dir"),
            .cache_dir = layers.path("cache-dir"),
            .data_dir_chosen = layers.is_chosen("data-dir"),
            .database = database,
            .object_store = std::string(trim(layers.text("object-store"))),
            .object_cache = layers.integer("object-cache-mib", 0, gib) * mib,
            .object_sweep_interval = layers.duration("object-sweep-interval"),
            .object_retry_time = layers.duration("object-retry-time"),
            .base_revision = std::string(trim(layers.text("base-revision"))),
            .role = layers.one_of("role", {"all", "api", "worker"}),
            .admin_token = layers.is_set("admin-token-file") ? layers.path("admin-token-file")
                                                             : layers.path("data-dir") / "admin.token",
            .cluster = read_cluster(layers),
            .telemetry = read_telemetry(layers),
            .url = layers.url("url"),
            .token = std::string(trim(environment_variable("BERTH_TOKEN"))),
            .listen = std::string(trim(layers.text("listen"))),
            .listen_chosen = layers.is_set("listen"),
            .runtime = layers.one_of("runtime", runtimes),
            .vmm_programs = programs,
            .accelerator = layers.one_of("accelerator", {"auto", "kvm", "emulated"}),
            .strict_runtime = is_on("strict-runtime"),
            .warm_pool = layers.integer("warm-pool", 0, 1000),
            .queue_timeout = trim(layers.text("queue-timeout")) == "0" ? Millis() : layers.duration("queue-timeout"),
            .e2b_queue_timeout = layers.duration("e2b-queue-timeout"),
            .builds_at_once = layers.is_set("builds-at-once") ? std::optional(layers.integer("builds-at-once", 1, 1000))
                                                              : std::nullopt,
            .standby_vmms = layers.integer("standby-vmms", 0, 100),
            .cpu_baseline = layers.one_of("cpu-baseline", {"host", "x86-64-v3", "x86-64-v4"}),
            .vmm_diffs = is_on("firecracker-diffs"),
            .memory_overcommit = layers.ratio("memory-overcommit"),
            .memory_reserve_mib = layers.is_set("memory-reserve-mib")
                                      ? std::optional(layers.integer("memory-reserve-mib", 0, gib))
                                      : std::nullopt,
            .disk_reserve = layers.integer("disk-reserve-mib", 0, gib) * mib,
            .guest_timeout = layers.duration("guest-timeout"),
            .largest = {layers.integer("max-vcpu", 1, 48), layers.integer("max-memory-mib", 512, mib),
                        layers.integer("max-disk-mib", 8192, 8 * mib)},
            .cgroup_parent = cgroup_parent,
            .disk_bytes_per_second = layers.integer("disk-mib-per-second", 0, mib) * mib,
            .disk_iops = layers.integer("disk-iops", 0, gib),
            .network_bytes_per_second = layers.integer("network-mib-per-second", 0, 16 * kib) * mib,
            .resolvers = layers.list("resolver", "IPv4 addresses with or without ports, such as 192.0.2.53:53",
                                     canonical_server),
            .resolver_backends = layers.list("resolver-backends", "IPv4 ranges such as 10.244.0.0/16", canonical_range),
            .upstream_ca = layers.is_set("upstream-ca") ? layers.path("upstream-ca") : Path(),
            .upstream_proxy = std::string(trim(layers.text("upstream-proxy"))),
            .open_ranges = layers.list(
                "open-ranges", "IPv4 ranges such as 10.1.0.0/16, and not loopback, link-local or other reserved ones",
                range_to_open),
            .closed_ranges = layers.list("closed-ranges", "IPv4 ranges such as 203.0.113.0/24", canonical_range),
            .services = layers.list("services", "NAME=URL, such as models.internal=http://127.0.0.1:8000",
                                    [](std::string_view text) {
                                        return text.contains('=') ? std::optional(std::string(text)) : std::nullopt;
                                    }),
            .secret_stores = read_secret_stores(layers),
            .ca_rotation = layers.duration("ca-rotation"),
            .key_file = layers.is_set("key-file") ? layers.path("key-file") : layers.path("data-dir") / "master.key",
            .audit_retention = layers.duration("audit-retention"),
            .audit_max_records = layers.integer("audit-max-records", 10, gib),
            .domain = domains[0],
            .tls = is_on("tls") || !certificate.empty(),
            .allow_plain_http = is_on("allow-plain-http"),
            .tls_cert = certificate,
            .tls_key = layers.is_set("tls-key") ? layers.path("tls-key") : certificate,
            .flags = flags};
}

}  // namespace

Config Config::load(const Settings& flags, void (*report)(std::string_view)) {
    try {
        return read_config(Layers(flags, true), flags);
    } catch (const Error& error) {
        const Layers plain(flags, false);
        if (report == nullptr || plain.is_set("config") ||
            !std::filesystem::exists(plain.path("data-dir") / "berth.toml"))
            throw;
        Config config = read_config(plain, flags);
        report(error.what());
        return config;
    }
}

}  // namespace berth::server
