// Waiting for other tasks of the same event loop.
#pragma once

#include <list>

#include "base/async/task.hpp"

namespace berth {

/// A condition variable for coroutines.
class Signal {
public:
    Signal() = default;
    Signal(const Signal&) = delete;
    Signal& operator=(const Signal&) = delete;
    ~Signal();

    void notify_all();

    /// False if the deadline passed first.
    Task<bool> wait(Deadline deadline);

    /// False if `condition` still fails at the deadline.
    Task<bool> wait_until(std::function<bool()> condition, Deadline deadline);

private:
    struct Waiter;
    std::list<Waiter*> waiters_;
};

/// Admits waiters in the order of their arrival.
class Semaphore {
public:
    explicit Semaphore(std::size_t permits) : free_(permits) {}

    /// The permit returns when the result goes away.
    Task<ScopeExit> acquire();

private:
    void release();

    std::size_t free_;
    std::list<Suspension*> waiters_;
};

}  // namespace berth
