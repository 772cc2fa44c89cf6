#include "gateway/core/worker_link.hpp"

#include <sys/socket.h>

#include "gateway/codec/message.hpp"

namespace berth::gateway {
namespace {

constexpr auto patience = 5s;
constexpr auto call_time = 20s;

}  // namespace

WorkerLink::WorkerLink(const Executor& executor, TaskGroup& tasks, Fd listener, Configure configure, Renew renew)
    : executor_(executor),
      tasks_(tasks),
      listener_(executor, std::move(listener)),
      configure_(std::move(configure)),
      renew_(std::move(renew)) {
    tasks_.spawn("accept the worker", accept());
    tasks_.spawn("deliver audit records", keep_delivering());
}

Task<> WorkerLink::accept() {
    while (co_await listener_.wait_readable(never)) {
        Fd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
        if (!socket) {
            co_await sleep_for(100ms);
            continue;
        }
        if (rpc_) rpc_->close();
        rpc_ = std::make_shared<channel::Rpc>(executor_, std::move(socket), channel::Rpc::Peer::worker,
                                              std::bind_front(&WorkerLink::answer, this));
        rpc_->start(tasks_);
        connected_.notify_all();
    }
}

Task<json::value> WorkerLink::answer(std::string call, json::value arguments) {
    if (call == "counts") co_return to_json(counts);
    if (call == "lease") {
        renew_(from_json<std::optional<Millis>>(arguments));
        co_return nullptr;
    }
    if (call != "configure") throw Error(Code::not_found, "the gateway has no call " + quote(call));
    configure_(from_json<channel::Configuration>(std::exchange(arguments, nullptr)));
    co_return nullptr;
}

Task<json::value> WorkerLink::call(std::string name, json::value arguments) {
    const Deadline deadline = after(call_time);
    if (!co_await connected_.wait_until([this] { return connected(); }, after(patience)))
        throw Refusal(503, "unavailable", "Berth's server is not running");
    const ScopeExit turn = co_await calls_.acquire();
    try {
        if (Clock::now() > deadline) throw Error(Code::service_unavailable, "it is too busy");
        co_return co_await rpc_->call(std::move(name), std::move(arguments), deadline);
    } catch (const Error& error) {
        throw Refusal(503, "unavailable", std::string("Berth's server failed: ") + error.what());
    }
}

AuditRecord record_of(const Flow& flow, const Decision& decision, std::string_view method, std::string_view path) {
    return {.kind = decision.allowed ? AuditKind::egress_allowed : AuditKind::egress_denied,
            .protocol = flow.traffic == Traffic::raw ? "tcp" : name_of(flow.traffic),
            .host = flow.name.empty() && flow.address ? flow.address->str() : flow.name,
            .port = flow.port,
            .method = std::string(method),
            .path = std::string(path.substr(0, 500)),
            .rule = decision.rule,
            .reason = decision.reason};
}

void WorkerLink::audit(AuditRecord record) {
    const Timestamp time = record.time = now();
    if (record.kind == AuditKind::egress_denied && record.protocol != "udp" && record.protocol != "dns")
        ++counts.tcp_denied_connections;
    const bool was_empty = audit_.empty();
    audit_.add(std::move(record), time);
    if (was_empty) audit_added_.notify_all();
}

Task<> WorkerLink::keep_delivering() {
    for (;;) {
        if (delivering_.empty()) delivering_ = audit_.take(channel::max_audit_batch, now(), ending_);
        if (delivering_.empty()) {
            audit_delivered_.notify_all();
            co_await audit_added_.wait(audit_.empty() ? never : after(100ms));
            continue;
        }
        co_await connected_.wait_until([this] { return connected(); }, never);
        try {
            co_await rpc_->call("record", to_json(delivering_), after(call_time));
            delivering_.clear();
        } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the same records are sent again.
        }
        if (!delivering_.empty()) co_await sleep_for(1s);
    }
}

Task<> WorkerLink::deliver_audit(Deadline deadline) {
    ending_ = true;
    audit_added_.notify_all();
    co_await audit_delivered_.wait_until([this] { return audit_.empty() && delivering_.empty(); }, deadline);
}

}  // namespace berth::gateway
