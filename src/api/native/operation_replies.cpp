#include "api/native/operation_replies.hpp"

#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

/// Gives up early on a client that has gone, or a server that is going.
Task<Operation> await_end(Call& call, OperationId id, Deadline deadline) {
    for (;;) {
        Operation operation =
            co_await call.control().operations().await(call.caller(), id, std::min(deadline, after(1s)));
        const bool abandoned = call.control().draining() && operation.state == OperationState::queued;
        if (operation.finished() || abandoned || Clock::now() >= deadline || call.client_gone()) co_return operation;
    }
}

Task<json::object> accepted_json(Call& call, control::Accepted accepted, std::optional<Deadline> deadline) {
    json::object body{{"operation_id", accepted.operation.str()}, {"sandbox_id", accepted.sandbox.str()}};
    if (!accepted.snapshot.empty()) body["snapshot_id"] = accepted.snapshot.str();
    if (deadline) {
        const Operation operation = co_await await_end(call, accepted.operation, *deadline);
        if (operation.finished()) body["operation"] = operation_json(operation);
    }
    co_return body;
}

OperationId operation_in_path(const Call& call) { return OperationId::parse(call.parameter("operation_id")); }

Task<> stream_events(Call& call, Operation operation, std::size_t sent) {
    co_await call.begin_events();
    for (;;) {
        for (; sent < operation.events.size(); ++sent) {
            co_await call.send_event(
                {operation.events[sent].type, sent + 1, to_text(operation_event_json(operation, sent))});
        }
        if (operation.finished() || !co_await call.keep_alive()) co_return;
        co_await call.confirm_key();
        const auto has_news = [sent](const Operation& current) {
            return current.finished() || current.events.size() > sent;
        };
        operation = co_await call.control().operations().await(call.caller(), operation.id, after(1s), has_news);
    }
}

}  // namespace

Task<> reply_accepted(Call& call, control::Accepted accepted) {
    co_await call.reply(co_await accepted_json(call, std::move(accepted), call.wait_until()));
}

Task<> reply_all_accepted(Call& call, std::vector<control::Accepted> all) {
    const std::optional<Deadline> deadline = call.wait_until();
    json::array items;
    for (control::Accepted& accepted : all)
        items.push_back(co_await accepted_json(call, std::move(accepted), deadline));
    co_await call.reply(json::object{{"operations", std::move(items)}});
}

Task<> submit(Call& call, Action action, OperationInput input) {
    co_await reply_accepted(
        call, co_await call.control().sandboxes().submit(call.caller(), call.sandbox(), action, std::move(input),
                                                         call.idempotency(), call.patience()));
}

Task<> get_operation(Call& call) {
    co_await call.reply(
        operation_json(co_await await_end(call, operation_in_path(call), call.wait_until().value_or(Deadline()))));
}

Task<> get_operation_events(Call& call) {
    Operation operation = co_await await_end(call, operation_in_path(call), {});
    if (call.accepts_events()) co_return co_await stream_events(call, std::move(operation), call.last_event_id());
    json::array events;
    auto next = static_cast<std::size_t>(parse_integer(call.page_position().value_or("0")).value_or(0));
    for (; next < operation.events.size() && std::ssize(events) < call.page_limit(); ++next)
        events.push_back(operation_event_json(operation, next));
    co_await call.reply_page(std::move(events),
                             next < operation.events.size() ? std::optional(std::to_string(next)) : std::nullopt);
}

}  // namespace berth::api
