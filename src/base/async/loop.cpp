#include "base/async/loop.hpp"

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>

namespace berth {

namespace asio = boost::asio;

namespace {

class SystemLoop : public Loop {
public:
    const TimeSource& clock() const override { return system_time(); }
    IdSource& ids() override { return random_ids(); }

    ScopeExit at(Deadline deadline, std::function<void()> action) override {
        // A timer that has expired cannot be cancelled, and its handler may still be on its way.
        const auto alarm = std::make_shared<Alarm>(asio::steady_timer(*this, deadline), std::move(action));
        alarm->timer.async_wait([alarm](boost::system::error_code) {
            if (alarm->action) alarm->action();
        });
        return ScopeExit([alarm] {
            alarm->action = nullptr;
            alarm->timer.cancel();
        });
    }

    void offload(Threads& threads, std::function<void()> work, std::function<void()> done) override {
        asio::post(threads.pool(), [this, blocking = std::move(work), then = std::move(done)]() mutable {
            blocking();
            asio::post(*this, std::move(then));
        });
    }

private:
    struct Alarm {
        asio::steady_timer timer;
        std::function<void()> action;
    };
};

}  // namespace

Loop& Loop::of(const Executor& executor) { return static_cast<Loop&>(asio::query(executor, asio::execution::context)); }

void run_event_loop(const std::function<Task<>(Executor)>& main) {
    SystemLoop loop;
    std::exception_ptr failure;
    asio::co_spawn(loop, main(loop.get_executor()), [&](const std::exception_ptr& thrown) {
        failure = thrown;
        loop.stop();
    });
    loop.run();
    if (failure) std::rethrow_exception(failure);
}

}  // namespace berth
