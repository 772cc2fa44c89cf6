#include "control/telemetry/metrics.hpp"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include "base/fs/files.hpp"
#include "base/version.hpp"

namespace berth::control {
namespace {

using Counters = prometheus::Family<prometheus::Counter>;
using Histograms = prometheus::Family<prometheus::Histogram>;

void observe(Histograms& family, const prometheus::Labels& labels, Timestamp micros) {
    static const std::vector<double> bounds{0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60};
    family.Add(labels, bounds).Observe(static_cast<double>(std::max<Timestamp>(micros, 0)) / 1e6);
}

std::string path_taken(const Operation& create, const std::map<std::string_view, Timestamp>& phases) {
    if (create.result && create.result->pooled) return "pool";
    if (phases.contains("boot")) return "boot";
    return create.input.snapshot.empty() ? "template" : "snapshot";
}

/// `label` is empty for a gauge with one value.
void add_gauge(prometheus::Registry& registry, const char* name, const char* help, const std::string& label,
               const std::map<std::string, std::int64_t>& values) {
    auto& family = prometheus::BuildGauge().Name(name).Help(help).Register(registry);
    for (const auto& [key, value] : values)
        family.Add(label.empty() ? prometheus::Labels() : prometheus::Labels{{label, key}})
            .Set(static_cast<double>(value));
}

void add_census(prometheus::Registry& registry, Census census) {
    for (const char* state : {"running", "paused", "suspended", "stopped", "failed"})
        census.sandboxes.try_emplace(state);
    std::map<std::string, std::int64_t> nodes{{"ready", 0}, {"unreachable", 0}, {"lost", 0}};
    std::int64_t offered = 0;
    std::int64_t committed = 0;
    for (const NodeStatus& node : census.nodes) {
        ++nodes[node.state];
        if (node.state != "ready") continue;
        offered += node.memory_mib * mib;
        committed += node.committed_mib * mib;
    }
    add_gauge(registry, "berth_sandboxes", "Sandboxes", "state", census.sandboxes);
    add_gauge(registry, "berth_nodes", "Workers", "state", nodes);
    add_gauge(registry, "berth_memory_capacity_bytes", "Memory that ready workers may promise to VMs", "",
              {{"", offered}});
    add_gauge(registry, "berth_memory_committed_bytes", "Memory that ready workers have promised to VMs", "",
              {{"", committed}});
    add_gauge(registry, "berth_memory_pooled_bytes", "Memory that warm pools hold on ready workers", "",
              {{"", census.pooled_mib * mib}});
    add_gauge(registry, "berth_pool_vms", "This process's VMs in warm pools", "state",
              {{"ready", census.pooled.ready}, {"warming", census.pooled.warming}});
    add_gauge(registry, "berth_waiting_requests", "Requests and builds that wait for room in this process", "",
              {{"", census.waiting}});
}

}  // namespace

struct Metrics::Families {
    Counters& counters(const char* name, const char* help) {
        return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
    }
    Histograms& histograms(const char* name, const char* help) {
        return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
    }

    prometheus::Registry registry;
    Counters& operations = counters("berth_operations_total", "Operations that have ended");
    Histograms& durations =
        histograms("berth_operation_duration_seconds", "From the request to an operation's success");
    Histograms& creates = histograms("berth_create_duration_seconds", "From the request to a running sandbox");
    Histograms& phases = histograms("berth_create_phase_duration_seconds", "The phases of successful creates");
    Histograms& other_phases = histograms("berth_operation_phase_duration_seconds", "Those of other operations");
    Counters& pool_requests = counters("berth_pool_requests_total", "Creates that a warm pool was meant for");
    Counters& snapshots = counters("berth_snapshots_total", "Snapshots taken, for suspends and forks too");
    Counters& memory = counters("berth_snapshot_memory_bytes_total", "Changed memory that snapshots have written");
    Histograms& pauses = histograms("berth_snapshot_pause_seconds", "How long a snapshot held a running workload");
    Counters& egress =
        counters("berth_egress_decisions_total", "Requests, connections and lookups that gateways judged");
    Counters& requests = counters("berth_http_requests_total", "Requests that have ended");
    Counters& lost_traces = counters("berth_traces_dropped_total", "Traces that the collector did not get");
};

Metrics::Metrics() : families_(std::make_unique<Families>()) {
    // A series that first appears with a value shows no increase.
    for (const char* result : {"hit", "miss"}) families_->pool_requests.Add({{"result", result}});
    for (const char* decision : {"allowed", "denied"}) families_->egress.Add({{"decision", decision}});
    for (const char* type : {"full", "disk"}) families_->snapshots.Add({{"type", type}});
    for (const char* outcome : {"succeeded", "refused", "failed"}) {
        for (const Action action : {Action::create, Action::suspend, Action::snapshot})
            families_->operations.Add({{"action", verb_of(action)}, {"outcome", outcome}});
    }
    families_->memory.Add({});
    families_->lost_traces.Add({});
}

Metrics::~Metrics() = default;

void Metrics::count(const Operation& operation, const Timeline& timeline) {
    const std::string action = verb_of(operation.action);
    std::string outcome = "succeeded";
    if (operation.failure)
        outcome = describe(code_named(operation.failure->code)).http_status < 500 ? "refused" : "failed";
    families_->operations.Add({{"action", action}, {"outcome", outcome}}).Increment();
    if (operation.failure) return;
    const Timestamp total = operation.updated_at - operation.created_at;
    observe(families_->durations, {{"action", action}}, total);
    std::map<std::string_view, Timestamp> phases;
    for (const Span& span : timeline.spans) phases[span.phase] += span.end - span.start;
    if (operation.action != Action::create) {
        for (const auto& [phase, micros] : phases)
            observe(families_->other_phases, {{"action", action}, {"phase", std::string(phase)}}, micros);
        return;
    }
    const std::string path = path_taken(operation, phases);
    observe(families_->creates, {{"path", path}}, total);
    for (const auto& [phase, micros] : phases)
        observe(families_->phases, {{"path", path}, {"phase", std::string(phase)}}, micros);
}

void Metrics::count(const AuditRecord& record) {
    if (record.kind != AuditKind::egress_allowed && record.kind != AuditKind::egress_denied) return;
    families_->egress.Add({{"decision", record.kind == AuditKind::egress_allowed ? "allowed" : "denied"}})
        .Increment(static_cast<double>(record.count));
}

void Metrics::count_pool_request(bool hit) {
    families_->pool_requests.Add({{"result", hit ? "hit" : "miss"}}).Increment();
}

void Metrics::count_snapshot(SnapshotType type, const worker::SnapshotResult& taken, bool was_running) {
    families_->snapshots.Add({{"type", name_of(type)}}).Increment();
    families_->memory.Add({}).Increment(static_cast<double>(taken.memory_bytes));
    if (was_running) observe(families_->pauses, {}, taken.pause_micros);
}

void Metrics::count_request(const std::string& route, int status) {
    // A guest chooses the status of what a port answers.
    const std::string kind = status >= 100 && status < 600 ? std::to_string(status / 100) + "xx" : "none";
    families_->requests.Add({{"route", route}, {"status", kind}}).Increment();
}

void Metrics::count_lost_traces(std::size_t count) {
    families_->lost_traces.Add({}).Increment(static_cast<double>(count));
}

std::string Metrics::text(Census census) const {
    prometheus::Registry gauges;
    add_gauge(gauges, "berth_build_info", "The version of Berth", "version", {{version, 1}});
    add_census(gauges, std::move(census));
    const prometheus::TextSerializer serializer;
    return serializer.Serialize(gauges.Collect()) + serializer.Serialize(families_->registry.Collect());
}

}  // namespace berth::control
