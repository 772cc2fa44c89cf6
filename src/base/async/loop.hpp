// An event loop, with the clock, the ids, the timers and the threads that its tasks use. A server's is the system's,
// and a simulation has one for each process that it plays.
#pragma once

#include <boost/asio/io_context.hpp>

#include "base/async/threads.hpp"

namespace berth {

class Loop : public boost::asio::io_context {
public:
    Loop() : io_context(1) {}
    Loop(const Loop&) = delete;
    Loop& operator=(const Loop&) = delete;
    virtual ~Loop() = default;

    /// Every executor in Berth belongs to a Loop.
    static Loop& of(const Executor& executor);

    virtual const TimeSource& clock() const = 0;
    virtual IdSource& ids() = 0;

    /// Calls `action` on the loop at the deadline, unless the result has gone away by then.
    virtual ScopeExit at(Deadline deadline, std::function<void()> action) = 0;

    /// Runs `work`, which may block and does not throw, and then calls `done` on the loop.
    virtual void offload(Threads& threads, std::function<void()> work, std::function<void()> done) = 0;
};

}  // namespace berth
