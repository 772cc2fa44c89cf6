// How far the server is on its way from starting to stopped.
#pragma once

#include "base/async/async.hpp"

namespace berth::control {

/// In the order that a server passes through them. `closing` is `berth down` at work.
enum class Phase : std::uint8_t { starting, ready, closing, draining, stopped };

class ServerPhase {
public:
    Phase get() const { return phase_; }

    void enter(Phase next) {
        phase_ = next;
        changed_.notify_all();
    }

    /// False if the server is still starting at the deadline.
    Task<bool> await_start(Deadline deadline) {
        return changed_.wait_until([this] { return phase_ != Phase::starting; }, deadline);
    }

    /// Throws `service_unavailable` once the server takes no new work.
    void require_open() const {
        if (phase_ > Phase::ready) throw Error(Code::service_unavailable, "the server is shutting down");
    }

    /// What it is doing while it starts.
    std::string progress = "starting";

private:
    Phase phase_ = Phase::starting;
    Signal changed_;
};

}  // namespace berth::control
