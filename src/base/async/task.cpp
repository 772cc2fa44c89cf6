#include "base/async/task.hpp"

#include <boost/asio/associated_cancellation_slot.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "base/async/loop.hpp"
#include "base/log.hpp"

namespace berth {

namespace asio = boost::asio;

const TimeSource& clock_of(const Executor& executor) { return Loop::of(executor).clock(); }

IdSource& ids_of(const Executor& executor) { return Loop::of(executor).ids(); }

Task<Deadline> deadline_in(Clock::duration duration) {
    co_return clock_of(co_await asio::this_coro::executor).after(duration);
}

Task<> sleep_for(Clock::duration duration) {
    Suspension asleep;
    co_await asleep.wait(clock_of(co_await asio::this_coro::executor).after(duration), [&] { asleep.resume(); });
    co_await check_cancellation();
}

Task<> yield() { co_await asio::post(co_await asio::this_coro::executor, asio::use_awaitable); }

Task<> check_cancellation() { co_return; }

Task<std::optional<Error>> attempt(Task<> task) {
    std::optional<Error> error;
    try {
        co_await std::move(task);
    } catch (const std::exception&) {
        error = to_error(std::current_exception());
    }
    // A cancellation is no failure of `task`.
    if (error) co_await check_cancellation();
    co_return error;
}

Task<> unless_refused(Task<> lookup) {
    const std::optional<Error> error = co_await attempt(std::move(lookup));
    if (error && describe(error->code()).retryable) throw Error(*error);
}

Task<> logged(Task<> task) {
    if (const std::optional<Error> error = co_await attempt(std::move(task))) log::error(error->what());
}

Task<> Suspension::wait(Deadline deadline, std::function<void()> interrupt) {
    if (resumed_) co_return;
    Loop& loop = Loop::of(co_await asio::this_coro::executor);
    const ScopeExit alarm = deadline == never ? ScopeExit() : loop.at(deadline, std::ref(interrupt));
    const auto suspend = [&](auto handler) {
        if (auto slot = asio::get_associated_cancellation_slot(handler); slot.is_connected() && interrupt)
            slot.assign([&interrupt](asio::cancellation_type) { interrupt(); });
        continuation_ = [&loop, kept = std::move(handler)]() mutable { asio::post(loop, std::move(kept)); };
    };
    co_await asio::async_initiate<const asio::use_awaitable_t<>&, void()>(suspend, asio::use_awaitable);
}

void Suspension::resume() {
    resumed_ = true;
    if (continuation_) std::exchange(continuation_, nullptr)();
}

}  // namespace berth
