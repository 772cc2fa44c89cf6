// Commands, and the processes of a guest.
#pragma once

#include "control/guest/process_reader.hpp"

namespace berth::control {

class Commands {
public:
    Commands(Context& context, GuestAccess& access, ActivityLog& activity_log, Sessions& sessions)
        : context_(context), access_(access), activity_(activity_log), sessions_(sessions) {}

    // Each returns a connected reader.
    Task<std::unique_ptr<ProcessReader>> attach(Session session, std::int64_t after);
    Task<std::unique_ptr<ProcessReader>> follow(Caller caller, SandboxId id, ProcessId process, std::int64_t after);
    Task<std::unique_ptr<ProcessReader>> run(Caller caller, SandboxId id, Command command, store::Idempotency key);

    Task<channel::ProcessPage> list_processes(Caller caller, SandboxId id, channel::ListProcesses request);
    /// Those of the sandbox's template.
    Task<std::vector<AppStatus>> list_apps(Caller caller, Sandbox sandbox);
    Task<Bytes> app_log(Caller caller, Sandbox sandbox, std::string name);

    /// By its id, as `pid:NUMBER` or as `tag:TEXT`.
    Task<ProcessInfo> get_process(Caller caller, SandboxId id, std::string process);
    Task<> signal(Caller caller, SandboxId id, ProcessId process, int number);
    Task<> resize(Caller caller, SandboxId id, ProcessId process, TerminalSize size);

    /// Returns once the process has taken it. Throws `conflict` if it never will, or `wanted` says to stop waiting.
    Task<> write_input(Caller caller, SandboxId id, channel::WriteInput input, std::function<bool()> wanted);

private:
    Task<std::unique_ptr<ProcessReader>> connect(ProcessReader::Target target);

    Context& context_;
    GuestAccess& access_;
    ActivityLog& activity_;
    Sessions& sessions_;
};

}  // namespace berth::control
