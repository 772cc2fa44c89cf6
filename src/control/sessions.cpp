#include "control/sessions.hpp"

#include "base/crypto.hpp"

namespace berth::control {
namespace {

constexpr auto session_time = 24h;
constexpr auto token_time = 5min;

Session session_of(store::Sql& sql, const Caller& caller, const SandboxId& id, const ProcessId& session) {
    store::get_sandbox(sql, caller, id);
    std::optional<Session> found = store::find_session(sql, session);
    if (!found || found->sandbox != id) throw Error(Code::not_found, "the sandbox has no such session");
    return std::move(*found);
}

IssuedSession issue(store::Sql& sql, Session session) {
    const Timestamp time = now();
    if (session.revoked || session.expires_at <= time)
        throw Error(Code::conflict, "session " + session.public_id() + " has ended", {{"reason", "session_ended"}});
    const std::string token = "dpt_" + random_hex(32);
    session.token_hash = sha256_hex(token);
    // A port's token comes with every request, not only with the first.
    session.token_expires_at = session.port != 0 ? session.expires_at : time + token_time;
    session.updated_at = time;
    store::put(sql, session);
    return {std::move(session), token};
}

}  // namespace

Task<IssuedSession> Sessions::create(Caller caller, SandboxId id, Session wanted, store::Idempotency key) {
    const std::optional<Error> refusal =
        co_await attempt(access_.admit(caller, id, wanted.runs_command() ? Activity::command : Activity::access));
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key))
            return issue(sql, session_of(sql, caller, id, ProcessId::parse(*earlier)));
        if (refusal) throw Error(*refusal);
        store::get_sandbox(sql, caller, id);
        wanted.id = ProcessId::generate();
        wanted.org = caller.org;
        wanted.sandbox = id;
        wanted.created_at = now();
        wanted.expires_at = wanted.created_at + session_time;
        store::remember(sql, caller, key, wanted.id.str());
        return issue(sql, wanted);
    });
}

Task<IssuedSession> Sessions::renew(Caller caller, SandboxId id, ProcessId session) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Session found = session_of(sql, caller, id, session);
        if (found.expires_at > now()) found.expires_at = now() + session_time;
        return issue(sql, std::move(found));
    });
}

Task<Session> Sessions::get(Caller caller, SandboxId id, ProcessId session) {
    co_return co_await context_.database.read([&](store::Sql& sql) { return session_of(sql, caller, id, session); });
}

Task<store::Page<Session>> Sessions::list(Caller caller, SandboxId id, std::optional<SessionKind> kind,
                                          store::PageRequest page) {
    co_return co_await context_.database.read(
        [&](store::Sql& sql) { return store::list_sessions(sql, caller, id, kind, page); });
}

Task<Session> Sessions::revoke(Caller caller, SandboxId id, ProcessId session) {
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

Task<Session> Sessions::authorize(ProcessId session, std::string token) {
    const std::string hash = sha256_hex(token);
    std::optional<Session> found = co_await context_.database.read([&](store::Sql& sql) {
        return session.empty() ? store::session_with_token(sql, hash) : store::find_session(sql, session);
    });
    // An unknown session and a wrong token look the same.
    if (!found || !secrets_equal(found->token_hash, hash))
        throw Error(Code::unauthorized, "the token is not valid for this session");
    if (found->revoked) throw Error(Code::unauthorized, "the session was revoked");
    if (std::min(found->token_expires_at, found->expires_at) <= now())
        throw Error(Code::unauthorized, "the token has expired");
    co_return std::move(*found);
}

Task<> Sessions::note_attached(Session session) {
    if (session.started && session.port != 0) co_return;
    co_await context_.database.write(
        [&](store::Sql& sql) {
            std::optional<Session> current = store::find_session(sql, session.id);
            if (!current) return;
            current->started = true;
            ++current->attachments;
            store::put(sql, *current);
        },
        store::Commit::relaxed);
}

Task<std::optional<ScopeExit>> Sessions::claim(const ProcessId& session) {
    // Another replica may only just have lost its client.
    return context_.claims.take("attach " + session.str(), context_.claims.shared() ? after(1s) : Deadline());
}

Task<> Sessions::Guard::check() {
    if (const bool changed = watch_.take(); !std::exchange(looked_, true) || changed) {
        const auto session = co_await sessions_.context_.database.read(
            [&](store::Sql& sql) { return store::find_session(sql, session_); });
        revoked_ = revoked_ || (session && session->revoked);
    }
    if (revoked_) throw Error(Code::forbidden, "the session was revoked", {{"reason", "revoked"}});
}

}  // namespace berth::control
