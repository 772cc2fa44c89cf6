#include "control/commands.hpp"

#include "base/crypto.hpp"

namespace berth::control {
namespace {

constexpr auto session_time = 24h;
constexpr auto token_time = 5min;

Session session_of(store::Sql& sql, const Caller& caller, const SandboxId& id, const ProcessId& session) {
    store::get_sandbox(sql, caller, id);
    std::optional<Session> found = store::find_session(sql, session);
    if (!found || found->sandbox != id) throw Error(Code::not_found, "the sandbox has no session " + session.str());
    return std::move(*found);
}

}  // namespace

Task<IssuedSession> Commands::create_session(Caller caller, SandboxId id, Command command, store::Idempotency key) {
    const std::optional<Error> refusal = co_await attempt(access_.admit(caller, id, Activity::command));
    const std::string token = "dpt_" + random_hex(32);
    co_return co_await context_.database.write([&](store::Sql& sql) {
        const Timestamp time = now();
        Session session;
        if (const auto earlier = store::recall(sql, caller, key)) {
            session = session_of(sql, caller, id, ProcessId::parse(*earlier));
            if (session.revoked || session.expires_at <= time) {
                throw Error(Code::conflict, "session " + *earlier + " has ended", {{"reason", "session_ended"}});
            }
        } else {
            if (refusal) throw Error(*refusal);
            store::get_sandbox(sql, caller, id);
            session = {.id = ProcessId::generate(),
                       .org = caller.org,
                       .sandbox = id,
                       .command = std::move(command),
                       .created_at = time,
                       .expires_at = time + session_time};
            store::remember(sql, caller, key, session.id.str());
        }
        session.token_hash = sha256_hex(token);
        session.token_expires_at = time + token_time;
        session.updated_at = time;
        store::put(sql, session);
        return IssuedSession{std::move(session), token};
    });
}

Task<Session> Commands::get_session(Caller caller, SandboxId id, ProcessId session) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return session_of(sql, caller, id, session); });
}

Task<store::Page<Session>> Commands::list_sessions(Caller caller, SandboxId id, store::PageRequest page) {
    co_return co_await context_.database.read([&](store::Sql& sql) {
        store::get_sandbox(sql, caller, id);
        return store::list_sessions(sql, caller, id, page);
    });
}

Task<Session> Commands::revoke_session(Caller caller, SandboxId id, ProcessId session) {
    Session revoked = co_await context_.database.write([&](store::Sql& sql) {
        Session found = session_of(sql, caller, id, session);
        found.revoked = true;
        found.updated_at = now();
        store::put(sql, found);
        return found;
    });
    context_.changes.notify(session.str());
    co_return revoked;
}

Task<Session> Commands::authorize(ProcessId session, std::string token) {
    std::optional<Session> found =
        co_await context_.database.read([&](store::Sql& sql) { return store::find_session(sql, session); });
    // An unknown session and a wrong token look the same.
    if (!found || !secrets_equal(found->token_hash, sha256_hex(token)))
        throw Error(Code::unauthorized, "the token is not valid for this session");
    if (found->revoked) throw Error(Code::unauthorized, "the session was revoked");
    if (std::min(found->token_expires_at, found->expires_at) <= now())
        throw Error(Code::unauthorized, "the token has expired");
    co_return std::move(*found);
}

Task<std::unique_ptr<ProcessReader>> Commands::connect(ProcessReader::Target target) {
    auto reader = std::make_unique<ProcessReader>(context_, access_, scheduler_, std::move(target));
    co_await reader->connect();
    co_return reader;
}

Task<std::unique_ptr<ProcessReader>> Commands::attach(Session session, std::int64_t after) {
    std::optional<Command> start;
    if (!session.started) start = std::move(session.command);
    co_return co_await connect({{session.org}, session.sandbox, session.id, std::move(start), after, true});
}

Task<std::unique_ptr<ProcessReader>> Commands::follow(Caller caller, SandboxId id, ProcessId process,
                                                      std::int64_t after) {
    co_return co_await connect({std::move(caller), std::move(id), std::move(process), std::nullopt, after});
}

Task<std::unique_ptr<ProcessReader>> Commands::run(Caller caller, SandboxId id, Command command,
                                                   store::Idempotency key) {
    // Only a request that may be repeated needs a record, so that it runs once.
    if (key.scope_hash.empty())
        co_return co_await connect({std::move(caller), std::move(id), ProcessId::generate(), std::move(command)});
    IssuedSession issued =
        co_await create_session(std::move(caller), std::move(id), std::move(command), std::move(key));
    co_return co_await attach(std::move(issued.session), 0);
}

Task<channel::ProcessPage> Commands::list_processes(Caller caller, SandboxId id, channel::ListProcesses request) {
    auto page = channel::from_guest<channel::ProcessPage>(
        co_await access_.call(std::move(caller), std::move(id), {channel::Call::list_processes, to_json(request)}));
    if (std::ssize(page.processes) > request.limit)
        throw Error(Code::internal, "the guest listed more than was asked for");
    co_return page;
}

Task<ProcessInfo> Commands::get_process(Caller caller, SandboxId id, ProcessId process) {
    co_return channel::from_guest<ProcessInfo>(
        co_await access_.call(std::move(caller), std::move(id), {channel::Call::get_process, to_json(process)}));
}

Task<> Commands::signal(Caller caller, SandboxId id, ProcessId process, int number) {
    co_await access_.call(std::move(caller), std::move(id),
                          {channel::Call::send_signal, to_json(channel::SendSignal{process.str(), number})});
}

}  // namespace berth::control
