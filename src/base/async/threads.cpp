#include "base/async/threads.hpp"

#include <boost/asio/thread_pool.hpp>
#include <thread>

#include "base/async/loop.hpp"

namespace berth {

Threads::Threads(std::size_t count) : count_(count) {}

Threads::~Threads() {
    if (pool_) pool_->join();
}

boost::asio::thread_pool& Threads::pool() {
    if (!pool_) pool_ = std::make_unique<boost::asio::thread_pool>(count_);
    return *pool_;
}

Task<> Threads::run_erased(std::function<void()> work) {
    std::exception_ptr failure;
    Suspension working;
    const auto guarded = [&] {
        try {
            work();
        } catch (const std::exception&) {
            failure = std::current_exception();
        }
    };
    Loop::of(co_await boost::asio::this_coro::executor).offload(*this, guarded, [&] { working.resume(); });
    co_await working.wait();
    if (failure) std::rethrow_exception(failure);
}

std::size_t core_count() { return std::max(std::thread::hardware_concurrency(), 1U); }

}  // namespace berth
