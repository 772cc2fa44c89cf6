// Commands, their sessions, and the processes of a guest.
#pragma once

#include "control/process_reader.hpp"

namespace berth::control {

struct IssuedSession {
    Session session;
    std::string token;  ///< Only its hash is stored.
};

class Commands {
public:
    Commands(Context& context, GuestAccess& access, Scheduler& scheduler)
        : context_(context), access_(access), scheduler_(scheduler) {}

    /// Nothing runs until the first attachment. A repeated request gets the same session and a new token.
    Task<IssuedSession> create_session(Caller caller, SandboxId id, Command command, store::Idempotency key);
    Task<Session> get_session(Caller caller, SandboxId id, ProcessId session);
    Task<store::Page<Session>> list_sessions(Caller caller, SandboxId id, store::PageRequest page);
    Task<Session> revoke_session(Caller caller, SandboxId id, ProcessId session);

    /// The session that `token` opens.
    Task<Session> authorize(ProcessId session, std::string token);

    // Each returns a connected reader.
    Task<std::unique_ptr<ProcessReader>> attach(Session session, std::int64_t after);
    Task<std::unique_ptr<ProcessReader>> follow(Caller caller, SandboxId id, ProcessId process, std::int64_t after);
    Task<std::unique_ptr<ProcessReader>> run(Caller caller, SandboxId id, Command command, store::Idempotency key);

    Task<channel::ProcessPage> list_processes(Caller caller, SandboxId id, channel::ListProcesses request);
    Task<ProcessInfo> get_process(Caller caller, SandboxId id, ProcessId process);
    Task<> signal(Caller caller, SandboxId id, ProcessId process, int number);

private:
    Task<std::unique_ptr<ProcessReader>> connect(ProcessReader::Target target);

    Context& context_;
    GuestAccess& access_;
    Scheduler& scheduler_;
};

}  // namespace berth::control
