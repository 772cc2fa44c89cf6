// The audit log, as pages or as a stream.
#include "api/native/format/views.hpp"
#include "api/native/numbered_log.hpp"

namespace berth::api {
namespace {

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
        body[name] = unless_empty(*text);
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
                                "secret_changed, policy_changed or access_changed, not " +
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

Task<json::array> read_records(Call& call, store::AuditFilter filter, NumberedLog::Window window) {
    if (window.unfiltered) filter = {};
    std::tie(filter.after, filter.before, filter.limit) = std::tie(window.after, window.before, window.limit);
    json::array entries;
    for (const AuditRecord& record : co_await call.control().egress().audit(call.caller(), std::move(filter)))
        entries.push_back(record_json(record));
    co_return entries;
}

Task<> list(Call& call) {
    const store::AuditFilter filter = read_filter(call);
    return serve_log(call, {std::bind_front(read_records, std::ref(call), filter),
                            store::audit_topic(call.caller().org), "kind", filter.since.has_value()});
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
