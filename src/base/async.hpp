// Coroutine tools. All of them belong to the one event-loop thread; `Threads` is the only way off it.
//
// Nothing here uses Asio's cancellation. A wait ends by its deadline, or because its resource was closed.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/scope_exit.hpp"
#include "base/time.hpp"

namespace berth {

template <class T = void>
using Task = boost::asio::awaitable<T>;
using Executor = boost::asio::any_io_executor;

/// For waits on Berth's own work, which has deadlines of its own.
constexpr Deadline never = Deadline::max();

/// Runs an event loop until `main` ends, and rethrows what it threw.
void run_event_loop(const std::function<Task<>(Executor)>& main);

Task<> sleep_for(Clock::duration duration);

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

/// Runs the tasks side by side, waits for all of them, and then throws the first error.
Task<> all_of(std::vector<Task<>> tasks);

Task<> both(Task<> first, Task<> second);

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
    explicit Semaphore(std::size_t permits) : permits_(permits) {}

    /// The permit returns when the result goes away.
    Task<ScopeExit> acquire();

private:
    std::size_t permits_;
    std::size_t issued_ = 0;
    std::size_t released_ = 0;
    Signal changed_;
};

/// Owns background tasks and logs what they throw. A task starts after `spawn` returns.
class TaskGroup {
public:
    explicit TaskGroup(Executor executor);

    void spawn(std::string name, Task<> task);
    std::size_t size() const;

    /// False if some still run at the deadline.
    Task<bool> join(Deadline deadline);

private:
    struct State;
    Executor executor_;
    std::shared_ptr<State> state_;
};

/// Threads for blocking work. The awaiting coroutine stays suspended, so the work may borrow its locals.
class Threads {
public:
    explicit Threads(std::size_t count);
    ~Threads();

    template <class Work, class Result = std::invoke_result_t<Work>>
    Task<Result> run(Work work) {
        if constexpr (std::is_void_v<Result>) {
            co_await run_erased(std::ref(work));
        } else {
            std::unique_ptr<Result> result;
            co_await run_erased([&] { result = std::make_unique<Result>(work()); });
            co_return std::move(*result);
        }
    }

private:
    Task<> run_erased(std::function<void()> work);

    struct Pool;
    std::unique_ptr<Pool> pool_;
};

}  // namespace berth
