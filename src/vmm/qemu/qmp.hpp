// A connection to QEMU's monitor. QEMU runs a hostile guest, so its replies are bounded like the guest's.
#pragma once

#include "base/async/socket.hpp"
#include "base/record.hpp"

namespace berth::vmm {

/// Shared by its owner and its reading task.
class Qmp : public std::enable_shared_from_this<Qmp> {
public:
    using EventHandler = std::function<void(std::string_view name, const json::value& data)>;

    Qmp(const Executor& executor, Fd socket) : socket_(executor, std::move(socket)) {}

    /// `on_event` is called until `close`.
    void start(TaskGroup& tasks, EventHandler on_event);
    void close();

    /// The default patience allows for `stop`, which flushes the disk.
    Task<json::value> execute(std::string command, json::object arguments = {}, int attached = -1,
                              Millis patience = 120s);

private:
    static Task<> serve(std::shared_ptr<Qmp> self);
    Task<> receive();
    void handle(const json::object& message);

    AsyncFd socket_;
    EventHandler on_event_;
    Semaphore turn_{1};
    Signal changed_;
    bool negotiated_ = false;
    bool closed_ = false;
    std::int64_t awaited_id_ = 0;
    std::optional<json::object> reply_;
};

}  // namespace berth::vmm
