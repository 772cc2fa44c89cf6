#include "model/templates/run_mount.hpp"

#include "base/fs/files.hpp"
#include "model/file_mode.hpp"

namespace berth {
namespace {

Error bad_mount(const std::string& what) { return {Code::invalid_request, "--mount " + what}; }

MountType type_in(const Flags& options) {
    const std::string name = options.contains("type") ? to_lower(options.at("type")) : "bind";
    if (const std::optional<MountType> type = enum_named<MountType>(name)) return *type;
    throw bad_mount("has no type " + quote(name));
}

std::uint32_t id_in(const std::optional<std::string>& text) {
    const std::int64_t id = parse_integer(text.value_or("0")).value_or(-1);
    if (id < 0 || id >= 0xffff'ffff) throw bad_mount("takes a number for uid and gid, not " + quote(text.value_or("")));
    return id;
}

/// Such as `512m` or `1GiB`.
std::int64_t size_in(const std::string& text) {
    const std::size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
    const std::string unit = to_lower(text.substr(digits));
    const std::size_t power = unit.empty() ? 0 : std::string_view("bkmg").find(unit[0]);
    if (digits == 0 || digits > 18 || power == std::string_view::npos ||
        unit.find_first_not_of("ib", 1) != std::string::npos)
        throw bad_mount("takes a size such as 512m, not " + quote(text));
    return std::min<std::int64_t>(std::stoll(text), (1024 * gib) >> (10 * power)) << (10 * power);
}

}  // namespace

Flags parse_mount_options(std::string_view text) {
    static const Flags aliases{
        {"dst", "target"}, {"destination", "target"}, {"src", "source"}, {"readonly", "ro"}, {"readwrite", "rw"}};
    static const std::map<MountType, std::string> known{{MountType::bind, "source from"},
                                                        {MountType::cache, "id sharing source from mode uid gid"},
                                                        {MountType::tmpfs, "size"},
                                                        {MountType::secret, "id source env required mode uid gid"},
                                                        {MountType::ssh, "id required mode uid gid"}};
    Flags options;
    for (const std::string& option : split(text, ',')) {
        const std::size_t equals = std::min(option.find('='), option.size());
        const std::string name = to_lower(option.substr(0, equals));
        options[aliases.contains(name) ? aliases.at(name) : name] = option.substr(std::min(equals + 1, option.size()));
    }
    const MountType type = type_in(options);
    for (const auto& [name, value] : options) {
        if (std::ranges::count(split("type target ro rw " + known.at(type), ' '), name) == 0)
            throw bad_mount("of type " + name_of(type) + " has no option " + quote(name));
    }
    if (type < MountType::secret) options.emplace("target", ".");
    return options;
}

RunMount resolve_mount(const Flags& options, const StageState& state) {
    const auto option = [&](const char* name) { return state.flag(options, name); };
    RunMount mount{.type = type_in(options),
                   .source = option("source").value_or("."),
                   .variable = option("env"),
                   .required = state.is_on(options, "required"),
                   .uid = id_in(option("uid")),
                   .gid = id_in(option("gid")),
                   .size = size_in(option("size").value_or("0"))};
    const bool is_secret = mount.type == MountType::secret;
    const bool is_written = mount.type == MountType::cache || mount.type == MountType::tmpfs;
    mount.read_only = !state.is_on(options, "rw", !state.is_on(options, "ro", !is_written));
    const std::string mode = option("mode").value_or(is_secret ? "400" : "755");
    if (!parse_mode(mode)) throw bad_mount("takes an octal mode, not " + quote(mode));
    mount.mode = parse_mode(mode).value_or(0);

    if (const std::optional<std::string> target = option("target")) mount.target = state.absolute(*target);
    if (mount.target == "/") throw bad_mount("cannot cover /: give it another target");
    mount.id =
        option("id").value_or(is_secret ? option("source").value_or(Path(mount.target).filename()) : mount.target);
    if (is_secret && mount.id.empty()) throw bad_mount("of a secret needs an id or a target");
    if (is_secret && mount.target.empty() && !mount.variable) mount.target = "/run/secrets" / Path(mount.id).filename();
    if (mount.type == MountType::ssh && mount.required)
        throw bad_mount("of type ssh is not supported, since no key enters a VM: use HTTPS and a secret");
    return mount;
}

bool reads_context(const Step& step) {
    const auto binds_context = [](const Flags& options) {
        return type_in(options) == MountType::bind && !options.contains("from");
    };
    const bool copies = step.kind == StepKind::copy || step.kind == StepKind::add;
    return (copies && !step.flags.contains("from") && step.words.size() > 1) ||
           std::ranges::any_of(step.mounts, binds_context);
}

}  // namespace berth
