#include "control/guest/sessions.hpp"

#include "base/crypto/crypto.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr auto session_time = 24h;
constexpr auto token_time = 5min;
constexpr auto takeover_time = 10s;

/// The claim that an attachment holds while it waits to take over.
std::string takeover_of(const ProcessId& session) { return "take over " + session.str(); }

Session session_of(store::Sql& sql, const Caller& caller, const SandboxId& id, const ProcessId& session) {
    store::get_sandbox(sql, caller, id);
    std::optional<Session> found = store::find_session(sql, session);
    if (!found || found->sandbox != id) throw Error(Code::not_found, "the sandbox has no such session");
    return std::move(*found);
}

bool is_revoked(store::Sql& sql, const std::string& key_id) {
    return store::find_key(sql, key_id).value_or(ApiKey()).revoked_at.has_value();
}

IssuedSession issue(store::Sql& sql, const std::string& key_id, Session session) {
    const Timestamp time = sql.now();
    if (session.revoked || session.expires_at <= time)
        throw Error(Code::conflict, "session " + session.public_id() + " has ended", Reason::session_ended);
    const std::string token = "dpt_" + random_hex(32);
    session.key_id = key_id;
    session.token_hash = sha256_hex(token);
    // A port's token comes with every request, not only with the first.
    session.token_expires_at = session.port != 0 && !session.awaits_browser ? session.expires_at : time + token_time;
    if (const std::optional<Timestamp> end = store::find_key(sql, key_id).value_or(ApiKey()).expires_at)
        session.token_expires_at = std::min(session.token_expires_at, *end);
    session.updated_at = time;
    store::put(sql, session);
    return {std::move(session), token};
}

Session opened_by(store::Sql& sql, const ProcessId& session, const std::string& token, Timestamp now) {
    const std::string hash = sha256_hex(token);
    std::optional<Session> found =
        session.empty() ? store::session_with_token(sql, hash) : store::find_session(sql, session);
    // An unknown session and a wrong token look the same.
    if (!found || !secrets_equal(found->token_hash, hash))
        throw Error(Code::unauthorized, "the token is not valid for this session");
    if (found->revoked) throw Error(Code::unauthorized, "the session was revoked");
    if (is_revoked(sql, found->key_id))
        throw Error(Code::unauthorized, "the API key that was given the token was revoked");
    if (std::min(found->token_expires_at, found->expires_at) <= now)
        throw Error(Code::unauthorized, "the token has expired");
    return std::move(*found);
}

}  // namespace

Task<IssuedSession> Sessions::create(Caller caller, SandboxId id, Session wanted, store::Idempotency key) {
    const std::optional<Error> refusal =
        co_await attempt(access_.admit(caller, id, wanted.runs_command() ? Activity::command : Activity::access));
    co_return co_await context_.database.write([&](store::Sql& sql) {
        if (const auto earlier = store::recall(sql, caller, key))
            return issue(sql, caller.key_id, session_of(sql, caller, id, ProcessId::parse(*earlier)));
        if (refusal) throw Error(*refusal);
        store::get_sandbox(sql, caller, id);
        wanted.id = ProcessId::generate(context_.ids);
        wanted.org = caller.org;
        wanted.sandbox = id;
        wanted.created_at = context_.clock.now();
        wanted.expires_at = wanted.created_at + session_time;
        store::remember(sql, caller, key, wanted.id.str());
        return issue(sql, caller.key_id, wanted);
    });
}

Task<IssuedSession> Sessions::renew(Caller caller, SandboxId id, ProcessId session) {
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Session found = session_of(sql, caller, id, session);
        if (found.expires_at > context_.clock.now()) found.expires_at = context_.clock.now() + session_time;
        return issue(sql, caller.key_id, std::move(found));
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
        found.updated_at = context_.clock.now();
        store::put(sql, found);
        return found;
    });
    context_.changes.notify(session.str());
    co_return revoked;
}

Task<Session> Sessions::authorize(ProcessId session, std::string token) {
    Session found = co_await context_.database.read(
        [&](store::Sql& sql) { return opened_by(sql, session, token, context_.clock.now()); });
    if (found.awaits_browser) throw Error(Code::unauthorized, "the token is that of a preview's link");
    co_return found;
}

Task<IssuedSession> Sessions::open_preview(SandboxId id, std::uint16_t port, std::string token) {
    const auto link = [&](store::Sql& sql) {
        const std::optional<Session> found = store::session_with_token(sql, sha256_hex(token));
        if (!found || !found->awaits_browser || found->sandbox != id || found->port != port)
            throw Error(Code::unauthorized, "the link is not valid, or has been used: make a new preview");
        return opened_by(sql, found->id, token, context_.clock.now());
    };
    // Anyone can send a link, so one that is wrong must not take a turn at writing.
    co_await context_.database.read(link);
    co_return co_await context_.database.write([&](store::Sql& sql) {
        Session session = link(sql);
        session.awaits_browser = false;
        session.started = true;
        const std::string key_id = session.key_id;
        return issue(sql, key_id, std::move(session));
    });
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

Task<std::unique_ptr<Sessions::Claim>> Sessions::claim(ProcessId session, bool take_over) {
    const std::string name = "attach " + session.str();
    // Another replica may only just have lost its client.
    std::optional<ScopeExit> held =
        co_await claims_.take(name, context_.capabilities.peers ? context_.clock.after(1s) : Deadline());
    if (!held && take_over) {
        const ScopeExit waiting = co_await claims_.share(takeover_of(session));
        context_.changes.notify(takeover_of(session));
        held = co_await claims_.take(name, context_.clock.after(takeover_time));
    }
    co_return held ? std::make_unique<Claim>(*this, session, std::move(*held)) : nullptr;
}

Sessions::Claim::Claim(Sessions& sessions, const ProcessId& session, ScopeExit held)
    : sessions_(sessions),
      takeover_(takeover_of(session)),
      watch_(sessions.context_.changes, takeover_),
      held_(std::move(held)) {}

Task<bool> Sessions::Claim::yield_to_takeover() {
    // A notice alone proves nothing: a replica that may have missed some triggers every watch.
    if (!watch_.take() || co_await sessions_.claims_.await_free(takeover_, Deadline())) co_return false;
    release();
    co_return true;
}

Sessions::Guard::Guard(Sessions& sessions, const ProcessId& session, std::string key_id)
    : context_(sessions.context_),
      session_(session),
      key_id_(std::move(key_id)),
      session_watch_(context_.changes, session.str()),
      key_watch_(context_.changes, key_id_) {}

Task<> Sessions::Guard::check() {
    if (session_watch_.take() || key_watch_.take()) stale_ = true;
    if (std::exchange(stale_, false) && !(session_.empty() && key_id_.empty())) {
        // A look that fails must not count as one.
        ScopeExit again([this] { stale_ = true; });
        const bool ended = co_await context_.database.read([&](store::Sql& sql) {
            const ApiKey key = store::find_key(sql, key_id_).value_or(ApiKey());
            key_expires_at_ = key.expires_at;
            return store::find_session(sql, session_).value_or(Session()).revoked || key.revoked_at;
        });
        again.dismiss();
        revoked_ = revoked_ || ended;
    }
    if (revoked_) throw Error(Code::forbidden, "the session or its API key was revoked", Reason::revoked);
    if (key_expires_at_ && *key_expires_at_ <= context_.clock.now())
        throw Error(Code::forbidden, "the API key has expired", Reason::revoked);
}

}  // namespace berth::control
