// The templates that come with Berth, besides `base`. Each is built for an organization when that first asks for it.
#pragma once

#include "control/builds/builds.hpp"

namespace berth::control {

constexpr const char* interpreter_template = "code-interpreter-v1";
constexpr const char* docker_template = "docker";

bool is_built_in(const std::string& name);

/// Not one that a user has put under such a name.
bool is_built_in(const Release& release);

/// Their names and descriptions.
std::vector<TemplateSettings> built_in_templates();

class BuiltIns {
public:
    BuiltIns(Context& context, Claims& claims, Builds& builds) : context_(context), claims_(claims), builds_(builds) {}

    /// Returns once the template has a release, or at once if it is not built in. The build goes on even if `wanted`
    /// says to stop waiting.
    Task<> ensure(Caller caller, std::string name, std::function<bool()> wanted);

    /// The last line of its log, while the template is being built.
    Task<std::optional<std::string>> progress(Caller caller, std::string name);

private:
    /// Returns the build to wait for, if there is one.
    Task<BuildId> build_if_needed(Caller caller, std::string name);

    Context& context_;
    Claims& claims_;
    Builds& builds_;
};

}  // namespace berth::control
