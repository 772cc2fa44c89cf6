// Sessions and their tokens.
#pragma once

#include "control/guest/guest_access.hpp"

namespace berth::control {

struct IssuedSession {
    Session session;
    std::string token;  ///< Only its hash is stored.
};

class Sessions {
public:
    Sessions(Context& context, Claims& claims, GuestAccess& access)
        : context_(context), claims_(claims), access_(access) {}

    /// `wanted` has the kind and the target. A repeated request gets the same session and a new token.
    Task<IssuedSession> create(Caller caller, SandboxId id, Session wanted, store::Idempotency key);

    /// The old token stops working.
    Task<IssuedSession> renew(Caller caller, SandboxId id, ProcessId session);

    Task<Session> get(Caller caller, SandboxId id, ProcessId session);
    Task<store::Page<Session>> list(Caller caller, SandboxId id, std::optional<SessionKind> kind,
                                    store::PageRequest page);
    Task<Session> revoke(Caller caller, SandboxId id, ProcessId session);

    /// The session that `token` opens. Without an id, whichever that is.
    Task<Session> authorize(ProcessId session, std::string token);

    /// Spends the token of a preview's link to that port, and gives the one for the browser to keep.
    Task<IssuedSession> open_preview(SandboxId id, std::uint16_t port, std::string token);

    /// For a session that has no command, whose reader would do this.
    Task<> note_attached(Session session);

    /// The right to be a session's one attachment.
    class Claim {
    public:
        Claim(Sessions& sessions, const ProcessId& session, ScopeExit held);

        /// Ask it often. Once another attachment waits to take over, it gives the claim up and returns true.
        Task<bool> yield_to_takeover();

        void release() { held_.run(); }

    private:
        Sessions& sessions_;
        std::string takeover_;
        Changes::Watch watch_;
        ScopeExit held_;
    };

    /// Null if another attachment has it, and with `take_over`, if that one has not yielded in time.
    Task<std::unique_ptr<Claim>> claim(ProcessId session, bool take_over);

    /// A stream holds one, to learn that its session or the API key behind it has ended. Either id may be empty.
    class Guard {
    public:
        Guard(Sessions& sessions, const ProcessId& session, std::string key_id);

        /// Throws once one has.
        Task<> check();

    private:
        Context& context_;
        ProcessId session_;
        std::string key_id_;
        Changes::Watch session_watch_;
        Changes::Watch key_watch_;
        std::optional<Timestamp> key_expires_at_;
        bool stale_ = true;
        bool revoked_ = false;
    };

private:
    Context& context_;
    Claims& claims_;
    GuestAccess& access_;
};

}  // namespace berth::control
