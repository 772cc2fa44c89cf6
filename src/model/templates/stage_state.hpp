// What the steps of a stage have set so far, besides its files.
#pragma once

#include <set>

#include "model/templates/build.hpp"

namespace berth {

struct StageState {
    TemplateConfig config;
    Environment arguments;
    std::vector<std::string> shell{"/bin/sh", "-c"};
    std::vector<std::string> entrypoint;
    std::vector<std::string> cmd;
    std::vector<std::string> healthcheck;
    std::set<std::string> volumes;
    std::vector<std::string> triggers;  ///< For the next stage that starts from this one.
    bool own_cmd = false;               ///< An image's own is usually a shell, and is not started.
    bool starts = false;
    char escape = '\\';
    bool at_home = false;  ///< As in Recipe.

    std::string user() const { return config.user.value_or(at_home ? "user" : "root"); }

    /// From an OCI image's `config`.
    void adopt_image(const json::object& image);

    /// For a step that changes no file. `given` are the build's arguments, and `global` those before the first stage.
    void apply(const Step& step, const Environment& given, const Environment& global);

    std::string expand(const Step& step, const std::string& word, bool in_document = false) const;
    std::optional<std::string> flag(const Flags& flags, const std::string& name, bool literal = false) const;
    std::optional<std::string> flag(const Step& step, const std::string& name) const {
        return flag(step.flags, name, step.literal);
    }
    bool is_on(const Flags& flags, const std::string& name, bool otherwise = false) const;
    std::string absolute(const std::string& path) const;
    Command command_of(const Step& step) const;

    /// With the start command and the ready check that the Dockerfile implies.
    TemplateConfig finished() const;

private:
    std::vector<std::string> argv_of(const Step& step) const;
};

/// Runs the script in Bash after its profile, and with the PATH that it is given.
std::vector<std::string> in_login_shell(const std::string& script);

/// Whether it is one such as `HTTPS_PROXY`, which reaches commands without an `ARG`.
bool is_proxy_argument(const std::string& name);

/// The arguments that exist before the first stage.
Environment global_arguments(const Recipe& recipe, const Environment& given);

}  // namespace berth
