#include "network/networks.hpp"

#include <csignal>

namespace berth::network {
namespace {

constexpr std::size_t spare_namespaces = 4;

/// So that making one does not compete with the start that took one.
constexpr auto refill_delay = 150ms;

}  // namespace

Networks::Networks(Executor loop, TaskGroup& background, Threads& workers, const std::string& installation,
                   Options settings)
    : executor(std::move(loop)),
      tasks(background),
      threads(workers),
      options(std::move(settings)),
      issuer(options.ca_rotation),
      name_prefix_("gateway-" + installation + "-"),
      firewall_(installation, options),
      survivors_(find_marked(name_prefix_)) {
    // The settings may have changed.
    if (!survivors_.empty()) firewall_.install();
    refilling_ = true;
    tasks.spawn("make network namespaces", refill());
}

Task<> Networks::refill() {
    const ScopeExit done([this] { refilling_ = false; });
    co_await sleep_for(refill_delay);
    while (spare_.size() < spare_namespaces) {
        Namespace made = co_await threads.run(Namespace::create);
        spare_.push_back(std::move(made));
    }
}

Task<Namespace> Networks::take_namespace() {
    if (!std::exchange(refilling_, true)) tasks.spawn("make network namespaces", refill());
    if (spare_.empty()) co_return co_await threads.run(Namespace::create);
    Namespace taken = std::move(spare_.front());
    spare_.pop_front();
    co_return taken;
}

Subprocess Networks::start_gateway(const VmId& vm, std::vector<int> descriptors) {
    firewall_.install();
    return Subprocess::spawn({.argv = {program_directory() / gateway_program, "-name", name_prefix_ + vm.str(),
                                       std::to_string(channel::gateway_version), std::to_string(firewall_.group())},
                              .environment = std::vector<std::string>(),
                              .descriptors = std::move(descriptors),
                              .detached = true});
}

std::optional<Subprocess> Networks::take_survivor(const VmId& vm) {
    auto found = survivors_.extract(vm.str());
    if (!found) return std::nullopt;
    MarkedProcess& survivor = found.mapped();
    if (survivor.next_argument == std::to_string(channel::gateway_version)) return std::move(survivor.process);
    survivor.process.signal(SIGKILL);
    return std::nullopt;
}

void Networks::close() {
    for (const auto& [vm, survivor] : find_marked(name_prefix_)) {
        survivor.process.signal(SIGKILL);
        survivor.process.wait(after(10s));
    }
    firewall_.remove();
}

}  // namespace berth::network
