#include "cli/request_bodies.hpp"

namespace berth::cli {
namespace {

/// A name alone passes on the caller's own value.
json::object environment_of(std::vector<std::string> pairs) {
    for (std::string& pair : pairs) {
        if (pair.contains('=')) continue;
        const char* own = ::secure_getenv(pair.c_str());
        if (own == nullptr)
            throw Error(Code::invalid_request, "--env " + quote(pair) + " has no value, and is not set here");
        pair.append("=").append(own);
    }
    return key_values(pairs, "--env");
}

/// A bare number is seconds.
json::value duration_of(const std::optional<std::string>& text) {
    if (!text) return nullptr;
    return to_json(parse_duration(*text + "s") ? *text + "s" : *text);
}

}  // namespace

json::object key_values(const std::vector<std::string>& pairs, const std::string& flag) {
    json::object values;
    for (const std::string& pair : pairs) {
        const std::size_t equals = pair.find('=');
        if (equals == std::string::npos || !is_utf8(pair))
            throw Error(Code::invalid_request, flag + " takes KEY=VALUE in UTF-8, not " + quote(pair));
        values[pair.substr(0, equals)] = pair.substr(equals + 1);
    }
    return values;
}

json::object sandbox_body(const SandboxOptions& options) {
    return {{"name", to_json(options.name)},
            {"template", to_json(options.template_ref)},
            {"snapshot", to_json(options.snapshot)},
            {"restore_memory", !options.disk_only},
            {"resources", to_json(options.resources)},
            {"env", environment_of(options.env)},
            {"metadata", key_values(options.metadata, "--metadata")},
            {"idle_timeout", duration_of(options.idle_timeout)},
            {"idle_action", to_json(options.idle_action)}};
}

json::object command_body(const CommandOptions& options) {
    for (const std::string& argument : options.argv) {
        if (!is_utf8(argument)) throw Error(Code::invalid_request, "the argument " + quote(argument) + " is not UTF-8");
    }
    return {{"command", to_json(options.argv)},
            {"env", environment_of(options.env)},
            {"cwd", to_json(options.cwd)},
            {"user", to_json(options.user)},
            {"timeout", duration_of(options.timeout)}};
}

}  // namespace berth::cli
