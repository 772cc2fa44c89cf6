// The end of what a VMM and its guest write to a named pipe. It is read at a bounded rate, and the pipe drops the rest.
#pragma once

#include "base/async/socket.hpp"
#include "model/stats.hpp"

namespace berth::vmm {

/// A line with this in it is the VMM's complaint about a request that was meant to fail, and is left out.
constexpr std::string_view expected_complaint = " backing file: No such file or directory";

/// Shared by its owner and its tasks.
class Console : public std::enable_shared_from_this<Console> {
public:
    /// `ended` becomes readable when the VMM has gone.
    Console(const Executor& executor, const Path& pipe, Fd ended);

    /// `on_halt` is told if the VMM ends, or the guest's kernel says that it has stopped for good.
    void start(TaskGroup& tasks, std::function<void()> on_halt);
    void close();

    const ConsoleTail& tail();

private:
    static Task<> follow(std::shared_ptr<Console> self);
    static Task<> await_end(std::shared_ptr<Console> self);

    AsyncFd pipe_;
    AsyncFd ended_;
    std::function<void()> on_halt_;
    ConsoleTail tail_;
};

}  // namespace berth::vmm
