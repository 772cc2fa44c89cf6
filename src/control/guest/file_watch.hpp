// Follows the changes that a session watches, across suspends.
#pragma once

#include "control/guest/sessions.hpp"

namespace berth::control {

class FileWatch {
public:
    FileWatch(GuestAccess& access, Sessions& sessions, Session session)
        : access_(access), guard_(sessions, session.id, session.key_id), session_(std::move(session)) {}

    /// Call it first. No change is missed once it returns.
    Task<> connect();

    /// Nothing at the deadline. A `ready` means that the watch has had to start again.
    Task<std::optional<FileEvent>> next(Deadline deadline);

    const Sandbox& sandbox() const { return sandbox_; }

private:
    channel::Request request(const Sandbox& sandbox) const;

    GuestAccess& access_;
    Sessions::Guard guard_;
    Session session_;
    Sandbox sandbox_;
    std::optional<channel::Conduit> conduit_;
};

}  // namespace berth::control
