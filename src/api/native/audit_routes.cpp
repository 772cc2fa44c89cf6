// The audit log, as pages or as a stream.
#include "api/call.hpp"

namespace berth::api {
namespace {

constexpr auto follow_interval = 250ms;

json::object record_json(const AuditRecord& record) {
    json::object body{{"sequence", record.sequence},
                      {"time", to_rfc3339(record.time)},
                      {"kind", name_of(record.kind)},
                      {"sandbox_id", to_json(record.sandbox)},
                      {"port", record.port == 0 ? json::value() : json::value(record.port)},
                      {"count", record.count}};
    for (const auto& [name, text] : {std::pair("actor", &record.actor),
                                     {"protocol", &record.protocol},
                                     {"host", &record.host},
                                     {"method", &record.method},
                                     {"path", &record.path},
                                     {"rule", &record.rule},
                                     {"secret", &record.secret},
                                     {"reason", &record.reason}}) {
        body[name] = text->empty() ? json::value() : json::value(*text);
    }
    return body;
}

store::AuditFilter read_filter(const Call& call) {
    const auto given = [&](const char* name) { return call.query(name).value_or(""); };
    store::AuditFilter filter;
    if (!given("sandbox_id").empty()) filter.sandbox = SandboxId::parse(given("sandbox_id"));
    for (const std::string& name : given("kind").empty() ? std::vector<std::string>() : split(given("kind"), ',')) {
        const std::optional<AuditKind> kind = enum_named<AuditKind>(name);
        if (!kind) {
            throw invalid_field("kind",
                                "must be egress_allowed, egress_denied, secret_injected, secret_rate_limited, "
                                "secret_changed or policy_changed, not " +
                                    quote(name));
        }
        if (std::ranges::count(filter.kinds, *kind) == 0) filter.kinds.push_back(*kind);
    }
    if (const std::string since = given("since"); !since.empty()) {
        const std::optional<Millis> ago = parse_duration(since);
        filter.since = ago ? now() - *ago : parse_rfc3339(since);
        if (!filter.since)
            throw invalid_field("since", "must be a time such as 2026-01-31T12:00:00Z, or a duration such as 10m");
    }
    return filter;
}

Task<std::int64_t> newest_sequence(Call& call) {
    const std::vector<AuditRecord> newest = co_await call.control().egress().audit(call.caller(), {.limit = 1});
    co_return newest.empty() ? 0 : newest[0].sequence;
}

Task<> follow(Call& call, store::AuditFilter filter) {
    control::Egress& egress = call.control().egress();
    filter.after = call.last_event_id();
    if (!call.header("last-event-id") && !filter.since) filter.after = co_await newest_sequence(call);
    co_await call.begin_events();
    while (!call.control().draining() && co_await call.keep_alive()) {
        const std::int64_t newest = co_await newest_sequence(call);
        const std::vector<AuditRecord> records = co_await egress.audit(call.caller(), filter);
        for (const AuditRecord& record : records) {
            filter.after = record.sequence;
            co_await call.send_event({name_of(record.kind), record.sequence, to_text(record_json(record))});
        }
        if (std::ssize(records) == filter.limit) continue;
        // So that what did not match is not searched again.
        filter.after = std::max(filter.after.value_or(0), newest);
        co_await sleep_for(follow_interval);
    }
}

Task<> list(Call& call) {
    store::AuditFilter filter = read_filter(call);
    if (call.accepts_events()) co_return co_await follow(call, std::move(filter));
    filter.before = parse_integer(call.page_position().value_or(""));
    filter.limit = call.page_limit() + 1;
    std::vector<AuditRecord> records = co_await call.control().egress().audit(call.caller(), filter);
    std::optional<std::string> next;
    if (std::ssize(records) == filter.limit) {
        records.pop_back();
        next = std::to_string(records.back().sequence);
    }
    json::array items;
    for (const AuditRecord& record : records) items.push_back(record_json(record));
    co_await call.reply_page(std::move(items), std::move(next));
}

}  // namespace

void add_audit_routes(Routes& routes) {
    routes.push_back({Surface::management,
                      "GET",
                      "/audit",
                      "listAuditRecords",
                      "List audit records, newest first, or follow them",
                      trait::paged | trait::streams,
                      "",
                      200,
                      "AuditRecord page",
                      list,
                      {"sandbox_id", "kind", "since"}});
}

}  // namespace berth::api
