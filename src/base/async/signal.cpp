#include "base/async/signal.hpp"

namespace berth {

struct Signal::Waiter {
    Suspension suspension;
    Signal* signal;  ///< Null once notified. From then on the waiter must not touch the Signal, which may be gone.
};

Signal::~Signal() {
    for (Waiter* waiter : waiters_) waiter->signal = nullptr;
}

void Signal::notify_all() {
    for (Waiter* waiter : std::exchange(waiters_, {})) {
        waiter->signal = nullptr;
        waiter->suspension.resume();
    }
}

Task<bool> Signal::wait(Deadline deadline) {
    Waiter waiter{{}, this};
    const auto position = waiters_.insert(waiters_.end(), &waiter);
    const ScopeExit leave([&] {
        if (waiter.signal != nullptr) waiters_.erase(position);
    });
    co_await waiter.suspension.wait(deadline, [&] { waiter.suspension.resume(); });
    co_await check_cancellation();
    co_return waiter.signal == nullptr;
}

Task<bool> Signal::wait_until(std::function<bool()> condition, Deadline deadline) {
    while (!condition()) {
        if (!co_await wait(deadline)) co_return condition();
    }
    co_return true;
}

Task<ScopeExit> Semaphore::acquire() {
    if (free_ == 0) {
        Suspension turn;
        bool gave_up = false;
        waiters_.push_back(&turn);
        co_await turn.wait(never, [&] {
            gave_up = gave_up || waiters_.remove(&turn) != 0;
            turn.resume();
        });
        if (gave_up) co_await check_cancellation();
    } else {
        --free_;
    }
    co_return ScopeExit([this] { release(); });
}

void Semaphore::release() {
    if (waiters_.empty()) {
        ++free_;
        return;
    }
    waiters_.front()->resume();
    waiters_.pop_front();
}

}  // namespace berth
