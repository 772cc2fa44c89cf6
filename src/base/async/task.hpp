// Coroutines.
//
// A wait ends by its deadline, because its resource was closed, or because the task's group has cancelled it. In a
// cancelled task every further `co_await` throws, so only destructors can clean up after it.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <functional>
#include <optional>

#include "base/error.hpp"
#include "base/ids.hpp"
#include "base/scope_exit.hpp"
#include "base/time.hpp"

namespace berth {

template <class T = void>
using Task = boost::asio::awaitable<T>;
using Executor = boost::asio::any_io_executor;

/// For waits on Berth's own work, which has deadlines of its own.
constexpr Deadline never = Deadline::max();

/// Runs an event loop on the system's clock until `main` ends, and rethrows what it threw.
void run_event_loop(const std::function<Task<>(Executor)>& main);

// What an event loop has been given. Its deadlines are on this clock.
const TimeSource& clock_of(const Executor& executor);
IdSource& ids_of(const Executor& executor);

/// For a coroutine that has no clock at hand.
Task<Deadline> deadline_in(Clock::duration duration);

Task<> sleep_for(Clock::duration duration);

/// Lets the other tasks that are ready run first.
Task<> yield();

/// Does nothing, but like any `co_await` it throws in a task that has been cancelled.
Task<> check_cancellation();

/// Awaits `task` and returns its error, for callers that must await while they handle it.
Task<std::optional<Error>> attempt(Task<> task);

/// For a lookup that may find nothing. It still throws what is worth a retry.
Task<> unless_refused(Task<> lookup);

/// Awaits `task`, and logs its error.
Task<> logged(Task<> task);

/// For a caller that needs only to know whether it failed.
template <class T>
Task<> discard(Task<T> task) {
    co_await std::move(task);
}

/// What every wait is built on. One task suspends on it until it is resumed, even if that task is cancelled meanwhile.
class Suspension {
public:
    /// `interrupt` is called at the deadline and on cancellation, and may call `resume`.
    Task<> wait(Deadline deadline = never, std::function<void()> interrupt = nullptr);

    /// The task goes on after the caller has returned to the event loop. It may come before `wait`.
    void resume();

private:
    std::move_only_function<void()> continuation_;
    bool resumed_ = false;
};

}  // namespace berth
