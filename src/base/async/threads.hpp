// Threads for blocking work.
#pragma once

#include <memory>

#include "base/async/task.hpp"

namespace boost::asio {
class thread_pool;  // NOLINT(readability-identifier-naming)
}  // namespace boost::asio

namespace berth {

/// The awaiting coroutine stays suspended until the work has ended, even if it is cancelled, so the work may borrow its
/// locals.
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

    /// For the event loop. The first call starts the threads, so a simulation has none.
    boost::asio::thread_pool& pool();

private:
    Task<> run_erased(std::function<void()> work);

    std::size_t count_;
    std::unique_ptr<boost::asio::thread_pool> pool_;
};

/// The cores that this host has, which size its pools of threads.
std::size_t core_count();

}  // namespace berth
