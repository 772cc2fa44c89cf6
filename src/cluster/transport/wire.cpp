#include "cluster/transport/wire.hpp"

#include "base/fs/files.hpp"
#include "channel/frame.hpp"

namespace berth::cluster {

/// A reply has no `name`, a notice no `id`, and a ping neither.
struct Wire::Header {
    std::int64_t id = 0;
    std::string name;
    json::value body;
    std::optional<Failure> failure;
};
BERTH_RECORD(Wire::Header, id, name, body, failure)

struct Wire::Awaited {
    std::optional<Header> header;
    std::string bytes;
    Signal arrived;
};

namespace {

constexpr std::size_t sizes_length = 8;
constexpr std::size_t max_backlog = 128 * mib;

}  // namespace

void Wire::start(TaskGroup& tasks, ConnectionLimits limits, Handlers handlers) {
    tasks_ = &tasks;
    limits_ = limits;
    handlers_ = std::move(handlers);
    tasks_->spawn("receive calls", guard(shared_from_this(), receive()));
    tasks_->spawn("send calls", guard(shared_from_this(), transmit()));
}

void Wire::set_limits(ConnectionLimits limits) {
    limits_ = limits;
    send({});
}

Task<> Wire::guard(std::shared_ptr<Wire> self, Task<> task) {
    if (const std::optional<Error> error = co_await attempt(std::move(task))) self->close(error->what());
}

void Wire::close(const std::string& why) {
    if (ended_) return;
    ended_ = why;
    bytes_->close();
    for (const auto& [id, awaited] : awaited_) awaited->arrived.notify_all();
    output_ready_.notify_all();
    output_taken_.notify_all();
    closed_.notify_all();
}

Task<std::string> Wire::wait_closed(Deadline deadline) {
    co_await closed_.wait_until([this] { return closed(); }, deadline);
    co_return ended_.value_or("");
}

Task<> Wire::receive() {
    std::string buffer(32 * kib, '\0');
    std::string input;
    while (const std::size_t count = co_await bytes_->read(buffer, limits_.patience)) {
        received_ += count;
        if (received_ > limits_.in_all) throw Error(Code::too_large, "it has sent too much");
        input.append(buffer.data(), count);
        std::string_view rest = input;
        while (rest.size() >= sizes_length && !closed()) {
            const std::size_t header = channel::read_big_endian(rest.substr(0, 4));
            const std::size_t bytes = channel::read_big_endian(rest.substr(4, 4));
            if (header + bytes > limits_.message) throw Error(Code::too_large, "a message is too long");
            if (rest.size() < sizes_length + header + bytes) break;
            handle(rest.substr(sizes_length, header), rest.substr(sizes_length + header, bytes));
            rest.remove_prefix(sizes_length + header + bytes);
        }
        if (closed()) co_return;
        input.erase(0, input.size() - rest.size());
    }
    close("the other side has hung up");
}

void Wire::handle(std::string_view header, std::string_view bytes) {
    auto message = decode<Header>(header);
    if (message.name.empty()) {
        const auto caller = awaited_.find(message.id);
        if (caller == awaited_.end()) return;
        caller->second->header = std::move(message);
        caller->second->bytes = bytes;
        caller->second->arrived.notify_all();
    } else if (message.id == 0) {
        if (handlers_.notice) handlers_.notice(message.name, message.body);
    } else if (answering_ >= limits_.calls) {
        send({.id = message.id, .failure = Failure::from({Code::rate_limited, "too many calls are under way"})});
    } else {
        ++answering_;
        tasks_->spawn("answer a call", guard(shared_from_this(), answer(std::move(message), std::string(bytes))));
    }
}

Task<> Wire::answer(Header request, std::string bytes) {
    Header header{request.id};
    Parcel reply;
    try {
        reply = co_await handlers_.answer(std::move(request.name), {std::move(request.body), std::move(bytes)});
        header.body = std::move(reply.body);
    } catch (const std::exception&) {
        header.failure = Failure::from(to_error(std::current_exception()));
    }
    if (const std::optional<Error> error = co_await attempt(send_in_turn(std::move(header), std::move(reply.bytes))))
        send({.id = request.id, .failure = Failure::from(*error)});
    --answering_;
}

/// Streams take turns, so that they cannot pile up in front of a renewal.
Task<> Wire::send_in_turn(Header header, std::string bytes) {
    if (bytes.empty()) co_return send(header);
    const ScopeExit turn = co_await bulk_turns_.acquire();
    send(header, std::exchange(bytes, {}));
    if (!closed()) co_await output_taken_.wait(never);
}

void Wire::send(const Header& header, std::string_view bytes) {
    if (output_.size() > max_backlog) close("the other side does not keep up");
    if (closed()) return;
    const std::string text = encode(header);
    // The other side would hang up on everybody.
    if (!is_utf8(text)) throw Error(Code::invalid_request, "a text is not UTF-8");
    channel::append_big_endian(output_, text.size(), 4);
    channel::append_big_endian(output_, bytes.size(), 4);
    output_.append(text).append(bytes);
    output_ready_.notify_all();
}

Task<> Wire::transmit() {
    while (!closed()) {
        if (!co_await output_ready_.wait_until([this] { return closed() || !output_.empty(); },
                                               clock_of(tasks_->executor()).after(limits_.patience / 4)))
            send({});
        const std::string bytes = std::exchange(output_, {});
        output_taken_.notify_all();
        if (!closed()) co_await bytes_->send(bytes);
    }
}

Task<Parcel> Wire::call(std::string name, Parcel arguments, Deadline deadline) {
    const std::shared_ptr<Wire> self = shared_from_this();
    Awaited reply;
    const std::int64_t id = ++last_id_;
    awaited_[id] = &reply;
    const ScopeExit forget([&] { awaited_.erase(id); });
    co_await send_in_turn({id, name, std::move(arguments.body)}, std::move(arguments.bytes));
    co_await reply.arrived.wait_until([&] { return reply.header || closed(); }, deadline);
    if (!reply.header)
        throw unreachable("there was no reply to `" + name + "`: " + ended_.value_or("it took too long"));
    if (reply.header->failure) throw reply.header->failure->to_error();
    co_return Parcel{std::move(reply.header->body), std::move(reply.bytes)};
}

void Wire::notify(std::string name, json::value body) { send({0, std::move(name), std::move(body)}); }

}  // namespace berth::cluster
