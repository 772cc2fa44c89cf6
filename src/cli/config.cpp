#include "cli/config.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <array>
#include <charconv>

#include "cli/output.hpp"
#include "model/egress_rules.hpp"

namespace berth::cli {
namespace {

constexpr auto settings = std::to_array<SettingInfo>({
    {"data-dir", "DIR", "/var/lib/berth", "Where the server keeps its state", true},
    {"config", "FILE", "", "Settings file [DATA_DIR/berth.toml, else /etc/berth/berth.toml]", true},
    {"url", "URL", "", "Use this server, with the key in BERTH_TOKEN, and not the local one", true},
    {"listen", "HOST:PORT", "127.0.0.1:8080", "Address of the API"},
    {"cache-dir", "DIR", "/var/cache/berth", "Where built templates are kept, for all servers of this host"},
    {"runtime", "NAME", "auto", "auto, firecracker or qemu"},
    {"firecracker", "PATH", "", "The program, or a directory with it and its jailer [the installed one, else PATH's]"},
    {"accelerator", "NAME", "auto", "auto, kvm or emulated"},
    {"strict-runtime", "", "false", "Refuse a create that asks for a runtime which this host lacks"},
    {"warm-pool", "N", "0", "VMs of the template base to keep ready"},
    {"memory-overcommit", "RATIO", "1", "Memory promised to VMs, over the memory that the host has for them"},
    {"disk-reserve-mib", "MIB", "1024", "Disk space to leave to the host"},
    {"guest-timeout", "DURATION", "60s", "How long a guest may be silent before its sandbox counts as failed"},
    {"max-vcpu", "N", "32", "Most vCPUs of a sandbox"},
    {"max-memory-mib", "MIB", "8192", "Most memory of a sandbox"},
    {"max-disk-mib", "MIB", "131072", "Largest disk of a sandbox"},
    {"cgroup-parent", "PATH", "auto", "The cgroup to put VMs under, or auto, or none for no limits"},
    {"disk-mib-per-second", "N", "500", "Disk traffic of a sandbox; 0 for no limit"},
    {"disk-iops", "N", "50000", "Disk requests of a sandbox in a second; 0 for no limit"},
    {"network-mib-per-second", "N", "250", "Network traffic of a sandbox, each way; 0 for no limit"},
    {"resolver", "IP:PORT,...", "", "DNS servers for the gateways [those of /etc/resolv.conf]"},
    {"upstream-ca", "FILE", "", "Root certificates that the gateways trust besides the host's"},
    {"upstream-proxy", "URL", "", "An http:// or socks5:// proxy for the gateways to dial through"},
    {"open-ranges", "CIDR,...", "", "Private ranges that policies may allow"},
    {"closed-ranges", "CIDR,...", "", "Ranges that no policy may allow"},
    {"ca-rotation", "DURATION", "1d", "How often the worker's intermediate CA is replaced"},
    {"key-file", "FILE", "", "The master key of the secrets [DATA_DIR/master.key]"},
    {"audit-retention", "DURATION", "30d", "How long audit records are kept"},
    {"audit-max-records", "N", "10000", "Most audit records of each kind for one sandbox"},
});

std::optional<std::string> environment(const std::string& name) {
    const char* value = ::secure_getenv(name.c_str());
    return value != nullptr && *value != '\0' ? std::optional<std::string>(value) : std::nullopt;
}

/// The layers of settings, and typed access that says where a bad value came from.
class Layers {
public:
    Layers(const Settings& flags, bool with_file) : flags_(flags) {
        if (!with_file) return;
        const std::string chosen = text("config");
        for (const Path& path : chosen.empty()
                                    ? std::vector<Path>{Path(text("data-dir")) / "berth.toml", "/etc/berth/berth.toml"}
                                    : std::vector<Path>{chosen}) {
            // A client need not be able to see into the data directory.
            if (chosen.empty() && ::access(path.c_str(), F_OK) != 0) continue;
            file_name_ = path;
            file_ = parse_config_file(read_file(path, mib), path);
            break;
        }
    }

    bool is_set(const std::string& name) const { return !find(name).source.empty(); }
    std::string text(const std::string& name) const { return find(name).value; }

    /// A relative path in the file is relative to the file.
    Path path(const std::string& name) const {
        const Found found = find(name);
        if (found.value.empty()) throw invalid(name, "a path");
        const Path base = found.from_file ? Path(file_name_).parent_path() : Path();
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
        bool from_file = false;
    };

    Found find(const std::string& name) const {
        if (flags_.contains(name)) return {flags_.at(name), "--" + name};
        if (auto value = environment(variable_of(name))) return {std::move(*value), variable_of(name)};
        if (file_.contains(name)) return {file_.at(name), name + " in " + file_name_, true};
        return {std::string(std::ranges::find(settings, name, &SettingInfo::name)->fallback), ""};
    }

    const Settings& flags_;
    Settings file_;
    std::string file_name_;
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

Config read_config(const Layers& layers, const Settings& flags) {
    const std::string cgroup_parent(trim(layers.text("cgroup-parent")));
    if (cgroup_parent != "auto" && cgroup_parent != "none" &&
        (!cgroup_parent.starts_with('/') || cgroup_parent.contains("..")))
        throw layers.invalid("cgroup-parent", "auto, none, or a path from the top of the cgroups such as /berth.slice");
    const std::string strict = layers.one_of("strict-runtime", {"true", "false", "1", "0"});
    std::string url(trim(layers.text("url")));
    while (url.ends_with('/')) url.pop_back();
    if (!url.empty() && !url.starts_with("http://") && !url.starts_with("https://"))
        throw layers.invalid("url", "an http or https URL");
    return {.data_dir = layers.path("data-dir"),
            .cache_dir = layers.path("cache-dir"),
            .url = url,
            .token = std::string(trim(environment("BERTH_TOKEN").value_or(""))),
            .listen = std::string(trim(layers.text("listen"))),
            .listen_chosen = layers.is_set("listen"),
            .runtime = layers.one_of("runtime", {"auto", "firecracker", "qemu"}),
            .firecracker = layers.is_set("firecracker") ? layers.path("firecracker") : Path(),
            .accelerator = layers.one_of("accelerator", {"auto", "kvm", "emulated"}),
            .strict_runtime = strict == "true" || strict == "1",
            .warm_pool = layers.integer("warm-pool", 0, 1000),
            .memory_overcommit = layers.ratio("memory-overcommit"),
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
            .upstream_ca = layers.is_set("upstream-ca") ? layers.path("upstream-ca") : Path(),
            .upstream_proxy = std::string(trim(layers.text("upstream-proxy"))),
            .open_ranges = layers.list(
                "open-ranges", "IPv4 ranges such as 10.1.0.0/16, and not loopback, link-local or other reserved ones",
                range_to_open),
            .closed_ranges = layers.list("closed-ranges", "IPv4 ranges such as 203.0.113.0/24", canonical_range),
            .ca_rotation = layers.duration("ca-rotation"),
            .key_file = layers.is_set("key-file") ? layers.path("key-file") : layers.path("data-dir") / "master.key",
            .audit_retention = layers.duration("audit-retention"),
            .audit_max_records = layers.integer("audit-max-records", 10, gib),
            .flags = flags};
}

}  // namespace

Config Config::load(const Settings& flags, bool forgiving) {
    try {
        return read_config(Layers(flags, true), flags);
    } catch (const Error& error) {
        const Layers plain(flags, false);
        if (!forgiving || plain.is_set("config") || !std::filesystem::exists(plain.path("data-dir") / "berth.toml"))
            throw;
        Config config = read_config(plain, flags);
        note(error.what());
        return config;
    }
}

}  // namespace berth::cli
