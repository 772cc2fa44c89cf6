#include "control/telemetry/tracer.hpp"

#include "base/crypto/crypto.hpp"
#include "base/log.hpp"
#include "base/version.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_spans = 8192;
constexpr auto batch_time = 1s;
constexpr auto send_time = 10s;
constexpr int internal_kind = 1;
constexpr int error_status = 2;

json::array attributes(const std::map<std::string, std::string>& values) {
    json::array all;
    for (const auto& [key, value] : values) {
        if (!value.empty()) all.push_back(json::object{{"key", key}, {"value", json::object{{"stringValue", value}}}});
    }
    return all;
}

json::object span_json(const std::string& trace, const std::string& parent, const Span& span) {
    return {{"traceId", trace},
            {"spanId", random_hex(8)},
            {"parentSpanId", parent},
            {"name", span.phase},
            {"kind", internal_kind},
            {"startTimeUnixNano", std::to_string(span.start) + "000"},
            {"endTimeUnixNano", std::to_string(span.end) + "000"}};
}

json::array only(json::object item) {
    json::array list;
    list.push_back(std::move(item));
    return list;
}

}  // namespace

std::string Tracer::add(const Operation& operation, const Timeline& timeline) {
    if (options_.url.empty()) return "";
    if (spans_.size() >= max_spans) {
        metrics_.count_lost_traces(1);
        return "";
    }
    const Cause& cause = operation.input.cause;
    std::string trace = cause.trace_id.empty() ? random_hex(16) : cause.trace_id;
    const std::string name = verb_of(operation.action);
    json::object root = span_json(trace, cause.span_id, {name, operation.created_at, timeline.clock.now()});
    root["attributes"] = attributes({{"berth.operation_id", operation.id.str()},
                                     {"berth.sandbox_id", operation.sandbox.str()},
                                     {"berth.org_id", operation.org},
                                     {"berth.request_id", cause.request_id}});
    if (operation.failure) root["status"] = json::object{{"code", error_status}, {"message", operation.failure->code}};
    for (const Span& span : timeline.spans)
        spans_.push_back(span_json(trace, root["spanId"].as_string().c_str(), span));
    spans_.push_back(std::move(root));
    ++traces_;
    if (!std::exchange(sending_, true)) tasks_.spawn("send traces", keep_sending());
    return trace;
}

Task<> Tracer::flush(Deadline deadline) {
    hurried_ = true;
    changed_.notify_all();
    co_await changed_.wait_until([this] { return !sending_; }, deadline);
}

Task<> Tracer::keep_sending() {
    if (!thread_) thread_ = std::make_unique<Threads>(1);
    while (traces_ != 0) {
        co_await changed_.wait_until([this] { return hurried_; }, co_await deadline_in(batch_time));
        const std::size_t count = std::exchange(traces_, 0);
        const std::optional<Error> error = co_await attempt(send(std::exchange(spans_, {})));
        if (error) metrics_.count_lost_traces(count);
        if (error && !failing_) log::warn(std::string("cannot send traces: ") + error->what());
        failing_ = error.has_value();
    }
    sending_ = false;
    changed_.notify_all();
}

Task<> Tracer::send(json::array spans) {
    co_await thread_->run([&] {
        const json::object resource{
            {"attributes", attributes({{"service.name", "berth"}, {"service.version", version}})}};
        json::array scopes = only({{"scope", json::object{{"name", "berth"}}}, {"spans", std::move(spans)}});
        json::object body;
        body["resourceSpans"] = only({{"resource", resource}, {"scopeSpans", std::move(scopes)}});
        http::ClientRequest request{"POST", options_.url, options_.headers, to_text(body), send_time};
        request.headers.emplace_back("Content-Type", "application/json");
        const int status = http::Client().send(request).status;
        if (status >= 300) throw Error(Code::upstream_error, "the collector answered " + std::to_string(status));
    });
}

}  // namespace berth::control
