#include "network/networks.hpp"

#include "base/log.hpp"
#include "base/process/owned_process.hpp"
#include "network/supervisor.hpp"

namespace berth::network {
namespace {

/// Its own bound on its memory is lower. This one covers its sockets' too.
constexpr CgroupLimits gateway_limits{100, 768 * mib, 4};
constexpr auto firewall_check_interval = 2s;

/// So that making one does not compete with the start that took one.
constexpr auto refill_delay = 150ms;

}  // namespace

Networks::Networks(Executor loop, TaskGroup& background, Threads& workers, const Cgroups& cgroups,
                   const std::string& installation, Options settings)
    : executor(std::move(loop)),
      tasks(background),
      threads(workers),
      options(std::move(settings)),
      issuer(options.ca_rotation),
      cgroups_(cgroups),
      installation_(installation),
      firewall_(installation, options) {
    // The settings may have changed.
    if (!owned_processes(installation).empty()) firewall_.install();
    tasks.spawn("guard the firewall", guard_firewall());
    refilling_ = true;
    tasks.spawn("make network namespaces", refill());
}

Task<> Networks::refill() {
    const ScopeExit done([this] { refilling_ = false; });
    co_await sleep_for(refill_delay);
    while (spare_.size() < std::clamp<std::size_t>(2 * core_count(), 4, 64)) {
        Namespace made = co_await threads.run([this] { return Namespace::create(options.bytes_per_second); });
        spare_.push_back(std::move(made));
    }
}

Task<Namespace> Networks::take_namespace() {
    if (!std::exchange(refilling_, true)) tasks.spawn("make network namespaces", refill());
    if (spare_.empty()) co_return co_await threads.run([this] { return Namespace::create(options.bytes_per_second); });
    Namespace taken = std::move(spare_.front());
    spare_.pop_front();
    co_return taken;
}

Task<> Networks::guard_firewall() {
    for (;;) {
        co_await sleep_for(firewall_check_interval);
        const std::optional<Error> error = co_await attempt(threads.run([this] {
            if (firewall_.repair())
                log::warn("the gateways' firewall table was changed by something else, and is restored");
        }));
        if (error) log::error(error->what());
    }
}

void Networks::lease_until(Deadline end) {
    lease_ends = std::chrono::floor<Millis>(end.time_since_epoch());
    leased.remove_if([&](const std::weak_ptr<Supervisor>& one) {
        const std::shared_ptr<Supervisor> supervisor = one.lock();
        if (supervisor) supervisor->follow_lease(end < Clock::now());
        return !supervisor;
    });
}

Path Networks::gateway_record(const Path& directory) {
    return directory / ("gateway-" + std::to_string(channel::gateway_version) + ".pid");
}

Subprocess Networks::start_gateway(const VmId& vm, const Path& directory, std::vector<int> descriptors) {
    firewall_.install();
    const CgroupEntry cgroup = cgroups_.make(gateway_cgroup(vm), gateway_limits);
    Subprocess gateway = Subprocess::spawn({.argv = {program_directory() / gateway_program, vm.str()},
                                            .environment = std::vector<std::string>(),
                                            .descriptors = std::move(descriptors),
                                            .detached = true,
                                            .group = group_of(installation_),
                                            .cgroup = &cgroup});
    record_process(gateway_record(directory), gateway);
    return gateway;
}

}  // namespace berth::network
