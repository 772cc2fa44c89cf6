// Calls and notices in both directions, on a stream of bytes.
//
// A message is two 32-bit sizes, a JSON header and raw bytes. Both sides ping, so silence means that the way is gone.
#pragma once

#include "cluster/connection.hpp"
#include "cluster/transport/byte_stream.hpp"

namespace berth::cluster {

struct Parcel {
    json::value body;
    std::string bytes;
};

/// Shared by its owner, its tasks and the calls under way.
class Wire : public std::enable_shared_from_this<Wire> {
public:
    struct Handlers {
        /// What it throws becomes the reply.
        std::function<Task<Parcel>(std::string call, Parcel arguments)> answer;

        /// For a message that wants no reply. It runs before any later one is looked at.
        std::function<void(const std::string& name, const json::value& body)> notice;
    };

    explicit Wire(std::unique_ptr<ByteStream> bytes) : bytes_(std::move(bytes)) {}

    ByteStream& bytes() const { return *bytes_; }

    void start(TaskGroup& tasks, ConnectionLimits limits, Handlers handlers);
    void set_limits(ConnectionLimits limits);

    /// Throws the other side's error, or `unreachable` at the deadline or once closed.
    Task<Parcel> call(std::string name, Parcel arguments, Deadline deadline = never);
    void notify(std::string name, json::value body = nullptr);

    void close(const std::string& why);
    bool closed() const { return ended_.has_value(); }

    /// Returns why it closed.
    Task<std::string> wait_closed(Deadline deadline = never);

    struct Header;

private:
    struct Awaited;

    static Task<> guard(std::shared_ptr<Wire> self, Task<> task);
    Task<> receive();
    Task<> transmit();
    Task<> answer(Header request, std::string bytes);
    void handle(std::string_view header, std::string_view bytes);
    void send(const Header& header, std::string_view bytes = {});
    Task<> send_in_turn(Header header, std::string bytes);

    std::unique_ptr<ByteStream> bytes_;
    TaskGroup* tasks_ = nullptr;
    ConnectionLimits limits_;
    Handlers handlers_;
    std::string output_;
    std::map<std::int64_t, Awaited*> awaited_;
    std::int64_t last_id_ = 0;
    std::size_t answering_ = 0;
    std::optional<std::string> ended_;
    std::size_t received_ = 0;
    Semaphore bulk_turns_{2};
    Signal output_ready_;
    Signal output_taken_;
    Signal closed_;
};

}  // namespace berth::cluster
