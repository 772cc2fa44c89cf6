#include "cli/bench/rig.hpp"

#include <thread>

#include "cli/terminal/output.hpp"
#include "storage/pool.hpp"

namespace berth::cli::benchmark {

Rig::Rig(const server::Config& config, BenchOptions chosen) : options(std::move(chosen)), server(config, "bench") {
    restart(2);
    floor_ = std::make_unique<Floor>(config, server.data_dir());
    floor_->measure();
    const std::string first = create();
    const json::value sandbox = api().call("GET", first);
    results.runtime = cell(sandbox.at("runtime"));
    results.accelerator = cell(sandbox.at("accelerator"));
    remove(first);
}

void Rig::restart(std::int64_t standby_vmms) {
    server.start({{"memory-overcommit", "64"}, {"standby-vmms", std::to_string(standby_vmms)}});
}

Path Rig::pool() const { return storage::Pool::root_in(server.data_dir()); }

void Rig::settle() {
    ScratchServer::check_interruption();
    std::this_thread::sleep_for(450ms);
}

void Rig::sample_floor(const std::string& series) {
    settle();
    results.add(series, floor_->measure());
}

std::map<std::string, double> Rig::phase_totals() {
    const Endpoint& endpoint = api().endpoint();
    const http::Response metrics =
        http::Client().send({"GET", endpoint.url + "/metrics", {{"Authorization", "Bearer " + endpoint.key}}});
    constexpr std::string_view label = "phase=\"";
    std::map<std::string, double> totals;
    for (const std::string& line : split(metrics.body, '\n')) {
        if (!line.contains("_phase_duration_seconds_sum{")) continue;
        const std::string phase = split(line.substr(line.find(label) + label.size()), '"')[0];
        totals[phase] += std::stod(line.substr(line.rfind(' '))) * 1000;
    }
    return totals;
}

json::object Rig::timed(const std::string& series, const std::string& path, const json::value& body) {
    std::map<std::string, double> before;
    if (!series.empty()) before = phase_totals();
    series.empty() ? ScratchServer::check_interruption() : settle();
    const Clock::time_point start = Clock::now();
    json::object accepted = api().perform("POST", path, body);
    if (series.empty()) return accepted;
    results.add(series, millis_since(start));
    for (const auto& [phase, total] : phase_totals()) {
        if (total > before[phase]) results.add_phase(series, phase, total - before[phase]);
    }
    return accepted;
}

void Rig::against_floor(const std::string& series, const std::string& floor, Target limit, double count) {
    results.at_most((count == 1 ? "" : "each of ") + series + " / floor",
                    {results.median(series) / count, options.floor_ms.value_or(results.median(floor)), "ms"}, limit);
}

json::object Rig::create_request(std::int64_t memory_mib) {
    return {{"resources", json::object{{"memory_mib", memory_mib}}},
            {"idle_timeout", "1h"},
            {"idle_action", "delete"},
            {"snapshot_schedule", json::object{{"enabled", false}}}};
}

std::string Rig::create(const std::string& series, std::int64_t memory_mib) {
    return "/v1/sandboxes/" + cell(timed(series, "/v1/sandboxes", create_request(memory_mib)).at("sandbox_id"));
}

std::vector<std::string> Rig::fork(const std::string& sandbox, std::int64_t count, const std::string& series) {
    const json::object accepted = timed(series, sandbox + ":fork", json::object{{"count", count}});
    std::vector<std::string> children;
    for (const json::value& id : accepted.at("operation").at_pointer("/result/sandbox_ids").as_array())
        children.push_back("/v1/sandboxes/" + cell(id));
    return children;
}

std::string Rig::execute(const std::string& sandbox, const std::vector<std::string>& argv) {
    const json::value result = api().call("POST", sandbox + "/exec", json::object{{"command", to_json(argv)}});
    const auto text = [&](const char* key) { return from_base64(cell(result.at(key))).value_or(""); };
    if (result.at("exit_code") != 0) throw Error(Code::internal, "a command failed: " + text("stderr_base64"));
    return text("stdout_base64");
}

void Rig::remove(const std::string& path) { api().call("DELETE", path, nullptr, {{"Prefer", "wait=120"}}); }

void Rig::remove_all() {
    for (const std::string collection : {"/v1/sandboxes", "/v1/snapshots"}) {
        for (const json::value& item : api().list(collection)) remove(collection + "/" + cell(item.at("id")));
    }
}

}  // namespace berth::cli::benchmark
