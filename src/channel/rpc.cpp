#include "channel/rpc.hpp"

#include "model/network/audit.hpp"

namespace berth::channel {

/// A reply has no `call`.
struct Rpc::Message {
    std::int64_t id = 0;
    std::string call;
    json::value body;
    std::optional<Failure> failure;
};
BERTH_RECORD(Rpc::Message, id, call, body, failure)

namespace {

constexpr std::size_t max_answering = 128;
constexpr std::size_t max_unsent = 8 * mib;
constexpr std::int64_t kib_per_second = 4000;

}  // namespace

Rpc::Rpc(const Executor& executor, Fd socket, Peer peer, Handler handler)
    : socket_(executor, std::move(socket)),
      peer_(peer),
      max_line_(peer == Peer::gateway ? 512 * kib : 16 * mib),
      handler_(std::move(handler)) {}

void Rpc::start(TaskGroup& tasks) {
    tasks.spawn("receive calls", guard(shared_from_this(), receive(tasks)));
    tasks.spawn("send calls", guard(shared_from_this(), transmit()));
}

Task<> Rpc::guard(std::shared_ptr<Rpc> self, Task<> task) {
    if (co_await attempt(std::move(task))) self->close();
}

void Rpc::close() {
    closed_ = true;
    socket_.close();
    changed_.notify_all();
}

Task<> Rpc::wait_closed() {
    co_await changed_.wait_until([this] { return closed_; }, never);
}

Task<> Rpc::receive(TaskGroup& tasks) {
    std::string buffer(16 * kib, '\0');
    std::string line;
    RateBudget reading(kib_per_second, kib_per_second);
    while (const std::size_t count = co_await socket_.read(buffer, never)) {
        for (std::string_view rest(buffer.data(), count); !rest.empty();) {
            const std::size_t end = rest.find('\n');
            line += rest.substr(0, end);
            if (line.size() > max_line_) throw Error(Code::too_large, "a message is too long");
            if (end == std::string_view::npos) break;
            rest.remove_prefix(end + 1);

            handle(std::exchange(line, {}), tasks);
        }
        if (peer_ != Peer::gateway) continue;
        if (const Timestamp debt = reading.borrow(1 + (static_cast<std::int64_t>(count) / kib), now()); debt > 0)
            co_await sleep_for(std::chrono::microseconds(debt));
    }
    close();
}

void Rpc::handle(const std::string& line, TaskGroup& tasks) {
    auto message = from_json<Message>(peer_ == Peer::gateway ? parse_untrusted_json(line) : parse_json(line));
    if (message.call.empty()) {
        if (const auto caller = awaited_.find(message.id); caller != awaited_.end())
            *caller->second = std::move(message);
        changed_.notify_all();
    } else if (answering_ == max_answering || answering_bytes_ > max_line_) {
        send({.id = message.id, .failure = Failure::from({Code::rate_limited, "too many calls are under way"})});
    } else {
        ++answering_;
        answering_bytes_ += line.size();
        tasks.spawn("answer a call", guard(shared_from_this(), answer(std::move(message), line.size())));
    }
}

Task<> Rpc::answer(Message request, std::size_t size) {
    Message reply{request.id};
    try {
        reply.body = co_await handler_(std::move(request.call), std::move(request.body));
    } catch (const std::exception&) {
        reply.failure = Failure::from(to_error(std::current_exception()));
    }
    --answering_;
    answering_bytes_ -= size;
    send(reply);
}

void Rpc::send(const Message& message) {
    if (output_.size() > max_unsent) close();
    if (closed_) return;
    output_.append(encode(message)).append("\n");
    changed_.notify_all();
}

Task<> Rpc::transmit() {
    for (;;) {
        co_await changed_.wait_until([this] { return closed_ || !output_.empty(); }, never);
        if (closed_) co_return;
        co_await socket_.send(std::exchange(output_, {}), after(30s));
    }
}

Task<json::value> Rpc::call(std::string name, json::value arguments, Deadline deadline) {
    const std::shared_ptr<Rpc> self = shared_from_this();
    std::optional<Message> reply;
    const std::int64_t id = ++last_id_;
    awaited_[id] = &reply;
    const ScopeExit forget([&] { awaited_.erase(id); });
    send({id, name, std::move(arguments)});
    co_await changed_.wait_until([&] { return reply || closed_; }, deadline);
    if (!reply) throw Error(Code::service_unavailable, "there was no reply to `" + name + "`");
    if (reply->failure) throw reply->failure->to_error();
    co_return std::move(reply->body);
}

}  // namespace berth::channel
