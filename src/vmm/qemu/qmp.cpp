#include "vmm/qemu/qmp.hpp"

#include <array>

namespace berth::vmm {
namespace {

constexpr std::size_t max_line = 512 * kib;

constexpr auto greeting_time = 20s;

}  // namespace

void Qmp::start(TaskGroup& tasks, EventHandler on_event) {
    on_event_ = std::move(on_event);
    tasks.spawn("monitor", serve(shared_from_this()));
}

Task<> Qmp::serve(std::shared_ptr<Qmp> self) {
    co_await attempt(self->receive());
    self->close();
}

void Qmp::close() {
    closed_ = true;
    socket_.close();
    changed_.notify_all();
}

Task<> Qmp::receive() {
    co_await socket_.send(R"({"execute":"qmp_capabilities"})", after(greeting_time));
    std::string pending;
    std::array<char, 2 * kib> buffer;
    while (pending.size() < max_line) {
        const std::size_t count = co_await socket_.read(buffer, never);
        if (count == 0) co_return;
        pending.append(buffer.data(), count);
        for (std::size_t end = 0; !closed_ && (end = pending.find('\n')) != std::string::npos;
             pending.erase(0, end + 1)) {
            handle(from_json<json::object>(parse_json(std::string_view(pending).substr(0, end))));
        }
    }
}

void Qmp::handle(const json::object& message) {
    const json::value* id = message.if_contains("id");
    if (const json::value* event = message.if_contains("event")) {
        const json::value* data = message.if_contains("data");
        on_event_(event->as_string(), data != nullptr ? *data : json::value());
    } else if (id != nullptr && *id == awaited_id_) {
        reply_ = message;
    } else if (message.contains("return")) {
        negotiated_ = true;
    }
    changed_.notify_all();
}

Task<json::value> Qmp::execute(std::string command, json::object arguments, int attached, Millis patience) {
    const std::shared_ptr<Qmp> self = shared_from_this();
    const ScopeExit turn = co_await turn_.acquire();
    if (!co_await changed_.wait_until([this] { return negotiated_ || closed_; }, after(greeting_time))) close();
    const Deadline deadline = after(patience);
    reply_.reset();
    if (!closed_) {
        const json::object request{{"execute", command}, {"arguments", std::move(arguments)}, {"id", ++awaited_id_}};
        co_await socket_.send(to_text(request), deadline, attached);
        co_await changed_.wait_until([this] { return reply_ || closed_; }, deadline);
    }
    if (!reply_)
        throw Error(Code::internal,
                    "QEMU " + std::string(closed_ ? "ended before" : "did not answer") + " `" + command + "`");
    if (const json::value* result = reply_->if_contains("return")) co_return *result;
    throw Error(Code::internal, "QEMU refused `" + command + "`: " + printable(to_text((*reply_)["error"])));
}

}  // namespace berth::vmm
