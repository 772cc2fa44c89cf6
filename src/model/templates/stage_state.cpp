#include "model/templates/stage_state.hpp"

#include "base/fs/files.hpp"
#include "model/signals.hpp"
#include "model/words.hpp"

namespace berth {
namespace {

constexpr std::size_t max_variable_bytes = 256 * kib;

template <class T>
T image_member(const json::object& image, const char* name) {
    const json::value* value = image.if_contains(name);
    return value == nullptr || value->is_null() ? T() : from_json<T>(*value);
}

void set_variable(Environment& variables, const std::string& name, const std::string& value) {
    if (name.empty() || name.contains('='))
        throw Error(Code::invalid_request, quote(name) + " is not a variable's name");
    variables[name] = value;
    std::size_t total = 0;
    for (const auto& [key, text] : variables) total += key.size() + text.size();
    if (variables.size() > 1024 || total > max_variable_bytes)
        throw Error(Code::invalid_request, "there are more than 1024 variables, or 256 KiB of them");
}

void add_volume(std::set<std::string>& volumes, const std::string& path) {
    volumes.insert(path);
    std::size_t total = 0;
    for (const std::string& volume : volumes) total += volume.size();
    if (volumes.size() > 256 || total > 64 * kib)
        throw Error(Code::invalid_request, "there are more than 256 volumes, or 64 KiB of their paths");
}

}  // namespace

void StageState::adopt_image(const json::object& image) {
    // The bound on a JSON text's values is the bound on these.
    for (const std::string& pair : image_member<std::vector<std::string>>(image, "Env")) {
        if (const std::size_t equals = pair.find('='); equals != std::string::npos)
            set_variable(config.env, pair.substr(0, equals), pair.substr(equals + 1));
    }
    if (at_home) return;
    config.as_container = true;
    const auto user = image_member<std::string>(image, "User");
    config.user = user.empty() ? "root" : user;
    config.workdir = absolute(image_member<std::string>(image, "WorkingDir"));
    entrypoint = image_member<std::vector<std::string>>(image, "Entrypoint");
    cmd = image_member<std::vector<std::string>>(image, "Cmd");
    if (auto own = image_member<std::vector<std::string>>(image, "Shell"); !own.empty()) shell = std::move(own);
    config.stop_signal = signal_named(image_member<std::string>(image, "StopSignal"));
    triggers = image_member<std::vector<std::string>>(image, "OnBuild");
    for (const auto& volume : image_member<json::object>(image, "Volumes")) add_volume(volumes, absolute(volume.key()));
}

std::string StageState::expand(const Step& step, const std::string& word, bool in_document) const {
    if (step.literal) return word;
    static const Environment defaults{{"PATH", default_path}};
    return expand_word(word, variables_in({&config.env, &arguments, &defaults}), escape, in_document);
}

std::optional<std::string> StageState::flag(const Flags& flags, const std::string& name, bool literal) const {
    if (!flags.contains(name)) return std::nullopt;
    std::string value = expand({.literal = literal}, flags.at(name));
    if (value.size() >= PATH_MAX) throw Error(Code::invalid_request, "the value of " + name + " is too long");
    return value;
}

bool StageState::is_on(const Flags& flags, const std::string& name, bool otherwise) const {
    const std::string value = to_lower(flag(flags, name).value_or(otherwise ? "true" : "false"));
    if (value.empty() || value == "true" || value == "1") return true;
    if (value == "false" || value == "0") return false;
    throw Error(Code::invalid_request, name + " must be true or false, not " + quote(value));
}

std::string StageState::absolute(const std::string& path) const {
    if (path.size() + config.workdir.value_or("").size() >= PATH_MAX) throw path_error("use", path, ENAMETOOLONG);
    const std::string home = user() == "root" ? "/root" : "/home/" + user();
    const Path whole = (at_home ? config.workdir.value_or(home) / Path(with_home(path, home))
                                : config.workdir.value_or("/") / Path(path))
                           .lexically_normal();
    return whole.has_filename() ? whole : whole.parent_path();
}

std::vector<std::string> StageState::argv_of(const Step& step) const {
    if (at_home && step.through_shell) return in_login_shell(step.words.at(0));
    std::vector<std::string> argv = step.through_shell ? shell : std::vector<std::string>();
    argv.insert(argv.end(), step.words.begin(), step.words.end());
    return argv;
}

Command StageState::command_of(const Step& step) const {
    Command command{argv_of(step), config.env, at_home ? config.workdir : config.workdir.value_or("/"), user()};
    command.env.insert(arguments.begin(), arguments.end());
    command.as_container = config.as_container;
    if (step.flags.contains("user")) command.user = step.flags.at("user");
    return command;
}

void StageState::apply(const Step& step, const Environment& given, const Environment& global) {
    const std::vector<std::string>& words = step.words;
    switch (step.kind) {
        case StepKind::env: {
            // Each value sees the variables as they were before the step.
            Environment next = config.env;
            for (std::size_t i = 0; i + 1 < words.size(); i += 2)
                set_variable(next, expand(step, words[i]), expand(step, words[i + 1], at_home));
            config.env = std::move(next);
            break;
        }
        case StepKind::arg:
            for (std::size_t i = 0; i < words.size(); i += 2) {
                const std::string& name = words[i];
                if (given.contains(name)) {
                    set_variable(arguments, name, given.at(name));
                } else if (i + 1 < words.size() || global.contains(name)) {
                    set_variable(arguments, name,
                                 i + 1 < words.size() ? expand(step, words[i + 1], at_home) : global.at(name));
                }
            }
            break;
        case StepKind::volume:
            for (const std::string& word : words) add_volume(volumes, Path("/") / expand(step, word));
            break;
        case StepKind::stopsignal:
            config.stop_signal = signal_named(expand(step, words[0]));
            if (!config.stop_signal) throw Error(Code::invalid_request, quote(words[0]) + " names no signal");
            break;
        case StepKind::onbuild: triggers.push_back(words[0]); break;
        case StepKind::workdir: config.workdir = absolute(expand(step, words[0])); break;
        case StepKind::user: config.user = expand(step, words[0]); break;
        case StepKind::shell: shell = words; break;
        case StepKind::healthcheck: healthcheck = argv_of(step); break;
        case StepKind::cmd:
            cmd = argv_of(step);
            own_cmd = starts = true;
            break;
        case StepKind::entrypoint:
            entrypoint = argv_of(step);
            if (!own_cmd) cmd.clear();
            starts = true;
            break;
        default: break;
    }
}

TemplateConfig StageState::finished() const {
    TemplateConfig result = config;
    // A health check says that the image's own command is a service.
    if (starts || (!healthcheck.empty() && result.start.empty())) {
        result.start = entrypoint;
        result.start.insert(result.start.end(), cmd.begin(), cmd.end());
    }
    if (starts || !healthcheck.empty()) result.ready = result.start.empty() ? result.start : healthcheck;
    return result;
}

std::vector<std::string> in_login_shell(const std::string& script) {
    // A profile sets PATH afresh.
    return {"/bin/sh", "-c", R"(BERTH_PATH=$PATH exec /bin/bash -l -c 'PATH=$BERTH_PATH:$PATH; '"$0")", script};
}

bool is_proxy_argument(const std::string& name) {
    constexpr std::array names{"http_proxy", "https_proxy", "ftp_proxy", "no_proxy", "all_proxy"};
    return std::ranges::count(names, to_lower(name)) != 0;
}

Environment global_arguments(const Recipe& recipe, const Environment& given) {
    StageState state{.escape = recipe.escape};
    for (const std::string side : {"TARGET", "BUILD"})
        state.arguments.insert({{side + "PLATFORM", "linux/amd64"},
                                {side + "OS", "linux"},
                                {side + "ARCH", "amd64"},
                                {side + "VARIANT", ""},
                                {side + "OSVERSION", ""}});
    for (const Step& step : recipe.arguments) state.apply(step, given, {});
    return state.arguments;
}

}  // namespace berth
