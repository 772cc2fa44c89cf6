// Creates: from a snapshot, and from a warm pool beside container runtimes.
#include <fmt/format.h>

#include <thread>

#include "cli/bench/containers.hpp"
#include "cli/bench/rig.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli::benchmark {
namespace {

constexpr const char* pools_path = "/admin/api/v1/warm-pools";

void sample_creates(Rig& rig, const std::string& series, const std::string& floor, Target limit) {
    rig.remove(rig.create());
    for (std::int64_t round = 0; round < rig.options.rounds; ++round) {
        rig.sample_floor(floor);
        rig.remove(rig.create(series));
    }
    rig.against_floor(series, floor, limit);
    rig.results.at_most(series + ", p90 / p50", {rig.results.percentile(series, 90), rig.results.median(series), "ms"},
                        {1.3});
}

}  // namespace

void measure_create(Rig& rig) {
    rig.restart(0);
    sample_creates(rig, "create", "floor", {1.15});
    rig.restart(2);
    sample_creates(rig, "create, VMM started ahead", "floor beside that", {0.6, 0.5});
}

void measure_pool(Rig& rig) {
    const std::vector<std::string> command{"sh", "-c", "true"};
    const std::string floor = "floor beside the pool";
    const std::string pooled = "create from a pool";
    const std::string with_command = "pooled create and command";
    const Containers containers(rig.server.data_dir() / "containers", command);
    const auto fill = [&] {
        return rig.api().call("PUT", pools_path, json::object{{"template_name", "base"}, {"target_ready_slots", 1}});
    };
    for (std::int64_t round = 0; round < rig.options.rounds; ++round) {
        for (const Deadline deadline = after(60s); fill().at("ready_slots") == 0 && Clock::now() < deadline;)
            std::this_thread::sleep_for(50ms);
        rig.sample_floor(floor);
        for (const std::string& runtime : containers.installed()) {
            Rig::settle();
            rig.results.add(runtime + " run", containers.measure(runtime));
        }
        Rig::settle();
        const Clock::time_point start = Clock::now();
        const json::object accepted = rig.timed("", "/v1/sandboxes", Rig::create_request());
        rig.results.add(pooled, millis_since(start));
        const std::string sandbox = "/v1/sandboxes/" + cell(accepted.at("sandbox_id"));
        rig.execute(sandbox, command);
        rig.results.add(with_command, millis_since(start));
        if (accepted.at("operation").at_pointer("/result/controller_response/pooled") != true)
            throw Error(Code::internal, "a create did not come from the pool");
        rig.remove(sandbox);
    }
    rig.api().call("DELETE", std::string(pools_path) + "/" + cell(fill().at("id")));

    rig.against_floor(pooled, floor, {0.08, 0.1});
    for (const auto& [runtime, limit] : std::map<std::string, double>{{"runc", 1.5}, {"runsc", 0.5}}) {
        const std::string name = fmt::format("{} / {} run", with_command, runtime);
        if (std::ranges::count(containers.installed(), runtime) == 0) {
            rig.results.omit(name, runtime + " is not installed");
            continue;
        }
        rig.results.at_most(name, {rig.results.median(with_command), rig.results.median(runtime + " run"), "ms"},
                            {limit});
    }
}

}  // namespace berth::cli::benchmark
