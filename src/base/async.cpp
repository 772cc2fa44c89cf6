#include "base/async.hpp"

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/log.hpp"

namespace berth {

namespace asio = boost::asio;

void run_event_loop(const std::function<Task<>(Executor)>& main) {
    asio::io_context context(1);
    std::exception_ptr failure;
    asio::co_spawn(context, main(context.get_executor()), [&](const std::exception_ptr& thrown) {
        failure = thrown;
        context.stop();
    });
    context.run();
    if (failure) std::rethrow_exception(failure);
}

Task<> sleep_for(Clock::duration duration) {
    asio::steady_timer timer(co_await asio::this_coro::executor, duration);
    co_await timer.async_wait(asio::use_awaitable);
}

Task<std::optional<Error>> attempt(Task<> task) {
    try {
        co_await std::move(task);
    } catch (const std::exception&) {
        co_return to_error(std::current_exception());
    }
    co_return std::nullopt;
}

Task<> unless_refused(Task<> lookup) {
    const std::optional<Error> error = co_await attempt(std::move(lookup));
    if (error && describe(error->code()).retryable) throw Error(*error);
}

Task<> logged(Task<> task) {
    if (const std::optional<Error> error = co_await attempt(std::move(task))) log::error(error->what());
}

Task<> all_of(std::vector<Task<>> tasks) {
    const Executor executor = co_await asio::this_coro::executor;
    std::exception_ptr failure;
    std::size_t running = tasks.size();
    Signal finished;
    for (Task<>& task : tasks) {
        asio::co_spawn(executor, std::move(task), [&](const std::exception_ptr& thrown) {
            if (!failure) failure = thrown;
            if (--running == 0) finished.notify_all();
        });
    }
    co_await finished.wait_until([&] { return running == 0; }, never);
    if (failure) std::rethrow_exception(failure);
}

Task<> both(Task<> first, Task<> second) {
    std::vector<Task<>> tasks;
    tasks.push_back(std::move(first));
    tasks.push_back(std::move(second));
    return all_of(std::move(tasks));
}

struct Signal::Waiter {
    asio::steady_timer timer;
    Signal* signal;  ///< Null once notified. From then on the waiter must not touch the Signal, which may be gone.
};

Signal::~Signal() {
    for (Waiter* waiter : waiters_) waiter->signal = nullptr;
}

void Signal::notify_all() {
    for (Waiter* waiter : std::exchange(waiters_, {})) {
        waiter->signal = nullptr;
        waiter->timer.cancel();
    }
}

Task<bool> Signal::wait(Deadline deadline) {
    Waiter waiter{asio::steady_timer(co_await asio::this_coro::executor, deadline), this};
    const auto position = waiters_.insert(waiters_.end(), &waiter);
    const ScopeExit leave([&] {
        if (waiter.signal != nullptr) waiters_.erase(position);
    });
    co_await waiter.timer.async_wait(asio::as_tuple(asio::use_awaitable));
    co_return waiter.signal == nullptr;
}

Task<bool> Signal::wait_until(std::function<bool()> condition, Deadline deadline) {
    while (!condition()) {
        if (!co_await wait(deadline)) co_return condition();
    }
    co_return true;
}

Task<ScopeExit> Semaphore::acquire() {
    const std::size_t ticket = issued_++;
    co_await changed_.wait_until([&] { return ticket < released_ + permits_; }, never);
    co_return ScopeExit([this] {
        ++released_;
        changed_.notify_all();
    });
}

struct TaskGroup::State {
    std::size_t running = 0;
    Signal finished;
};

TaskGroup::TaskGroup(Executor executor) : executor_(std::move(executor)), state_(std::make_shared<State>()) {}

namespace {

Task<> start_later(Task<> task) {
    co_await asio::post(co_await asio::this_coro::executor, asio::use_awaitable);
    co_await std::move(task);
}

}  // namespace

void TaskGroup::spawn(std::string name, Task<> task) {
    ++state_->running;
    asio::co_spawn(executor_, start_later(std::move(task)),
                   [state = state_, name = std::move(name)](const std::exception_ptr& thrown) {
                       if (thrown) log::error(name + ": " + to_error(thrown).what());
                       --state->running;
                       state->finished.notify_all();
                   });
}

std::size_t TaskGroup::size() const { return state_->running; }

Task<bool> TaskGroup::join(Deadline deadline) {
    co_return co_await state_->finished.wait_until([this] { return size() == 0; }, deadline);
}

struct Threads::Pool : asio::thread_pool {
    using thread_pool::thread_pool;
};

Threads::Threads(std::size_t count) : pool_(std::make_unique<Pool>(count)) {}

Threads::~Threads() { pool_->join(); }

Task<> Threads::run_erased(std::function<void()> work) {
    const Executor home = co_await asio::this_coro::executor;
    std::exception_ptr failure;
    Signal done;
    asio::post(*pool_, [&, home] {
        try {
            work();
        } catch (const std::exception&) {
            failure = std::current_exception();
        }
        asio::post(home, [&done] { done.notify_all(); });
    });
    co_await done.wait(never);
    if (failure) std::rethrow_exception(failure);
}

}  // namespace berth
