// Many sandboxes on one host: what each takes of its memory, and what they cost a create.
#include <fmt/format.h>

#include <atomic>
#include <future>
#include <thread>

#include "base/process/owned_process.hpp"
#include "cli/bench/rig.hpp"
#include "cli/terminal/output.hpp"
#include "worker/local/host.hpp"

namespace berth::cli::benchmark {
namespace {

/// Long enough for each guest to have answered a heartbeat.
constexpr auto idle_time = 12s;

/// A process's share of the pages that it maps, and its page tables.
double memory_mib(pid_t pid) {
    const Path proc = "/proc/" + std::to_string(pid);
    return static_cast<double>(number_after(read_file(proc / "smaps_rollup"), "\nPss:").value_or(0) +
                               number_after(read_file(proc / "status"), "\nVmPTE:").value_or(0)) /
           kib;
}

Task<> weigh_idle(const std::vector<BareVm>& vms, double& total) {
    co_await sleep_for(idle_time);
    for (const BareVm& bare : vms) total += memory_mib(bare.vm->process().pid());
}

/// Creates `count` sandboxes from several clients, and takes each through `action`.
void populate(Rig& rig, std::int64_t count, const std::string& action) {
    std::atomic<std::int64_t> left = count;
    const auto work = [&] {
        ApiClient api(rig.api().endpoint());
        while (left-- > 0) {
            ScratchServer::check_interruption();
            const json::object made = api.perform("POST", "/v1/sandboxes", Rig::create_request());
            api.perform("POST", fmt::format("/v1/sandboxes/{}:{}", cell(made.at("sandbox_id")), action));
        }
    };
    std::vector<std::future<void>> clients(4);
    for (std::future<void>& client : clients) client = std::async(std::launch::async, work);
    for (std::future<void>& client : clients) client.get();
}

}  // namespace

void measure_memory(Rig& rig) {
    const std::int64_t count = rig.options.sandboxes;
    double bare = 0;
    rig.floor().with_vms(count, [&](const Executor&, std::vector<BareVm>& vms) { return weigh_idle(vms, bare); });

    const auto weigh_all = [&] {
        std::this_thread::sleep_for(idle_time);
        double total = memory_mib(rig.server.pid());
        for (const Subprocess& process : owned_processes(installation_of(rig.server.data_dir())))
            total += memory_mib(process.pid());
        return std::pair(total, static_cast<double>(worker::available_memory_mib()));
    };
    // So that the server has all that it makes ahead.
    rig.remove(rig.create());
    const auto [before, available_before] = weigh_all();
    for (std::int64_t i = 0; i < count; ++i) rig.create();
    const auto [total, available] = weigh_all();
    const auto each = [&](double all) { return all / static_cast<double>(count); };
    rig.results.at_most("idle sandbox / bare VMM + 2 MiB", {each(total - before), each(bare) + 2, "MiB"}, {1});
    rig.results.at_most("idle sandbox / 1 MiB", {each(total - before), 1, "MiB"}, {25, 8});
    rig.results.at_most("idle sandbox, with the kernel's part / 1 MiB", {each(available_before - available), 1, "MiB"},
                        {});
}

void measure_crowd(Rig& rig) {
    const auto sample = [&](const std::string& where) {
        rig.remove(rig.create());
        for (std::int64_t round = 0; round < rig.options.rounds; ++round) {
            rig.sample_floor("floor " + where);
            rig.remove(rig.create("create " + where));
        }
        return rig.results.median("create " + where);
    };
    const double empty = sample("on an empty host");
    populate(rig, 20 * rig.options.sandboxes, "suspend");
    populate(rig, 2 * rig.options.sandboxes, "pause");
    rig.results.at_most("create in a crowd / on an empty host", {sample("in a crowd"), empty, "ms"}, {1.2});
}

}  // namespace berth::cli::benchmark
