// The audit log, as pages or as a stream.
#include "api/native/format/views.hpp"
#include "api/native/numbered_log.hpp"

namespace berth::api {
namespace {

json::object record_json(const AuditRecord& record, const std::map<SandboxId, std::string>& names) {
    const auto known = names.find(record.sandbox);
    json::object body{{"sequence", record.sequence},
                      {"time", to_rfc3339(record.time)},
                      {"kind", name_of(record.kind)},
                      {"sandbox_id", to_json(record.sandbox)},
                      {"sandbox_name", unless_empty(known == names.end() ? record.sandbox_name : known->second)},
                      {"sandbox_exists", known != names.end()},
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

std::string read_search(const Call& call, const char* name) {
    const std::string text(trim(call.query(name).value_or("")));
    // No database takes a NUL or bytes that are not UTF-8 as text.
    if (text.size() > 256 || printable(text, 256) != text)
        throw invalid_field(name, "must be up to 256 bytes of printable text");
    return text;
}

store::AuditFilter read_filter(const Call& call) {
    const auto given = [&](const char* name) { return call.query(name).value_or(""); };
    store::AuditFilter filter{.host = read_search(call, "host"),
                              .sandbox_text = read_search(call, "sandbox"),
                              .secret = read_search(call, "secret")};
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
    control::Egress& egress = call.control().egress();
    const std::vector<AuditRecord> records = co_await egress.audit(call.caller(), std::move(filter));
    const std::map<SandboxId, std::string> names = co_await egress.sandbox_names(call.caller(), records);
    for (const AuditRecord& record : records) entries.push_back(record_json(record, names));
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
                      {"sandbox_id", "sandbox", "host", "secret", "kind", "since"}});
}

}  // namespace berth::api
