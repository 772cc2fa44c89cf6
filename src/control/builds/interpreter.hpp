// The template of the code interpreter, which is built when it is first asked for.
#pragma once

#include "control/builds/builds.hpp"

namespace berth::control {

constexpr const char* interpreter_template = "code-interpreter-v1";

class Interpreter {
public:
    Interpreter(Context& context, Claims& claims, Builds& builds)
        : context_(context), claims_(claims), builds_(builds) {}

    /// Returns once the template has a release. The build goes on even if `wanted` says to stop waiting.
    Task<> ensure(Caller caller, std::function<bool()> wanted);

private:
    /// Returns the build to wait for, if there is one.
    Task<BuildId> build_if_needed(Caller caller);

    Context& context_;
    Claims& claims_;
    Builds& builds_;
};

}  // namespace berth::control
