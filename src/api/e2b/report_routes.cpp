// A sandbox's metrics, and its log: what was done to it, and what its gateway decided.
#include "api/e2b/sandbox_views.hpp"

namespace berth::api::e2b {
namespace {

constexpr std::int64_t max_log_entries = 1000;
constexpr std::int64_t last_second = 253'402'300'799;

json::object metric_json(const UsageSample& sample, const Sandbox& sandbox) {
    const Timestamp at = std::clamp<Timestamp>(sample.at, 0, last_second * 1'000'000);
    return {{"timestamp", to_rfc3339(at)},      {"timestampUnix", at / 1'000'000},
            {"cpuCount", sandbox.shape.vcpu},   {"cpuUsedPct", static_cast<double>(sample.cpu_per_myriad) / 100},
            {"memUsed", sample.memory_used},    {"memTotal", sample.memory_total},
            {"memCache", sample.memory_cached}, {"diskUsed", sample.disk_used},
            {"diskTotal", sample.disk_total}};
}

/// Asking must not wake it.
Task<std::vector<UsageSample>> samples_of(Call& call, const Sandbox& sandbox) {
    if (sandbox.displayed() != State::running) co_return std::vector<UsageSample>();
    auto samples = channel::from_guest<std::vector<UsageSample>>(
        co_await call.control().guests().observe(sandbox, {channel::Call::usage}));
    if (samples.size() > 1000) throw Error(Code::internal, "the guest sent too many samples");
    co_return samples;
}

Task<> sandbox_metrics(Call& call) {
    const std::int64_t start = query_integer(call, "start", last_second).value_or(0);
    const std::int64_t end = query_integer(call, "end", last_second).value_or(last_second);
    const Sandbox sandbox = co_await sandbox_in_path(call);
    json::array metrics;
    for (const UsageSample& sample : co_await samples_of(call, sandbox)) {
        if (sample.at / 1'000'000 >= start && sample.at / 1'000'000 <= end)
            metrics.push_back(metric_json(sample, sandbox));
    }
    co_await call.reply(std::move(metrics));
}

Task<> add_latest(Call& call, SandboxId id, std::string as_asked, json::object& latest) {
    const Sandbox sandbox = co_await call.control().sandboxes().get(call.caller(), id);
    const std::vector<UsageSample> samples = co_await samples_of(call, sandbox);
    if (!samples.empty()) latest[as_asked] = metric_json(samples.back(), sandbox);
}

Task<> latest_metrics(Call& call) {
    json::object latest;
    std::vector<Task<>> asks;
    for (const std::string& text : query_list(call, "sandbox_ids")) {
        if (const std::optional<SandboxId> id = sandbox_id_in(text))
            asks.push_back(add_latest(call, *id, text, latest));
    }
    // One that is unknown, or does not answer, is left out.
    co_await attempt(all_of(std::move(asks)));
    co_await call.reply(json::object{{"sandboxes", std::move(latest)}});
}

struct LogEntry {
    Timestamp at = 0;
    std::string level;
    std::string source;
    std::string message;
};

std::string words_of(const AuditRecord& record) {
    const std::string place = record.host.empty() ? "" : record.host + ":" + std::to_string(record.port) + record.path;
    std::vector<std::string> words{name_of(record.kind), record.method, place, record.secret, record.reason};
    std::erase(words, "");
    return join(words, " ");
}

/// The oldest first, from `since` on.
Task<std::vector<LogEntry>> log_of(Call& call, Timestamp since) {
    const SandboxId id = call.sandbox();
    std::vector<LogEntry> entries;
    const std::vector<Operation> operations =
        co_await call.control().sandboxes().history(call.caller(), id, max_log_entries);
    if (operations.empty()) co_await sandbox_in_path(call);
    for (const Operation& operation : operations) {
        if (!operation.finished() || operation.updated_at < since) continue;
        const std::string outcome =
            operation.failure ? " failed: " + printable(operation.failure->message, 1000) : " succeeded";
        entries.push_back({operation.updated_at, operation.failure ? "error" : "info", "lifecycle",
                           verb_of(operation.action) + outcome});
    }
    for (const AuditRecord& record : co_await call.control().egress().audit(
             call.caller(), {.sandbox = id, .since = since, .limit = max_log_entries}))
        entries.push_back(
            {record.time, record.kind == AuditKind::egress_denied ? "warn" : "info", "network", words_of(record)});
    std::ranges::sort(entries, {}, &LogEntry::at);
    co_return entries;
}

json::object log_entry_json(const LogEntry& entry) {
    return {{"timestamp", to_rfc3339(entry.at)},
            {"level", entry.level},
            {"message", entry.message},
            {"fields", json::object{{"logger", entry.source}}}};
}

Task<> sandbox_log(Call& call) {
    json::array lines;
    json::array entries;
    const std::int64_t limit = query_integer(call, "limit", 1'000'000).value_or(max_log_entries);
    for (const LogEntry& entry :
         co_await log_of(call, 1000 * query_integer(call, "start", last_second * 1000).value_or(0))) {
        if (std::ssize(lines) == limit) break;
        const json::object line{{"level", entry.level},
                                {"logger", entry.source},
                                {"message", entry.message},
                                {"timestamp", to_rfc3339(entry.at)}};
        lines.push_back(json::object{{"timestamp", to_rfc3339(entry.at)}, {"line", to_text(line)}});
        entries.push_back(log_entry_json(entry));
    }
    co_await call.reply(json::object{{"logs", std::move(lines)}, {"logEntries", std::move(entries)}});
}

Task<> search_log(Call& call) {
    constexpr std::array<std::string_view, 4> levels{"debug", "info", "warn", "error"};
    const auto* least = std::ranges::find(levels, least_level(call));
    const bool backward = call.query_choice("direction", {"forward", "backward"}) == "backward";
    const std::optional<std::int64_t> cursor = query_integer(call, "cursor", last_second * 1000);
    const std::int64_t limit = query_integer(call, "limit", 1'000'000).value_or(max_log_entries);
    std::vector<LogEntry> all = co_await log_of(call, backward ? 0 : 1000 * cursor.value_or(0));
    if (backward) std::ranges::reverse(all);
    json::array entries;
    for (const LogEntry& entry : all) {
        const bool wanted = std::ranges::find(levels, entry.level) >= least &&
                            entry.message.contains(call.query("search").value_or("")) &&
                            (!backward || !cursor || entry.at / 1000 <= *cursor);
        if (wanted && std::ssize(entries) < limit) entries.push_back(log_entry_json(entry));
    }
    co_await call.reply(json::object{{"logs", std::move(entries)}});
}

}  // namespace

void add_report_routes(Routes& routes) {
    routes.insert(routes.end(),
                  {route("GET", "/sandboxes/metrics", 200, latest_metrics).with_query({"sandbox_ids"}),
                   route("GET", "/sandboxes/{sandbox_id}/metrics", 200, sandbox_metrics).with_query({"start", "end"}),
                   route("GET", "/sandboxes/{sandbox_id}/logs", 200, sandbox_log).with_query({"start", "limit"}),
                   route("GET", "/v2/sandboxes/{sandbox_id}/logs", 200, search_log)
                       .with_query({"cursor", "limit", "direction", "level", "search"})});
}

}  // namespace berth::api::e2b
