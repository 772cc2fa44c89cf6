#include "gateway/gateway.hpp"

namespace berth::gateway {
namespace {

constexpr std::size_t max_hosts = 256;
constexpr std::size_t max_values = 128;

}  // namespace

void SentSecrets::add(const std::string& host, const std::vector<std::string>& values) {
    if (hosts_.size() >= max_hosts && !hosts_.contains(host)) hosts_.erase(hosts_.begin());
    Entry& entry = hosts_[host];
    const auto known = [&](const std::string& value) { return std::ranges::count(entry.values, value) != 0; };
    if (std::ranges::all_of(values, known)) return;

    if (entry.values.size() >= max_values) entry.values.clear();
    std::ranges::remove_copy_if(values, std::back_inserter(entry.values), known);
    // A new list, since responses under way keep the old one.
    const auto needles = std::make_shared<Needles>();
    for (const std::string& value : entry.values) add_needles(*needles, value);
    entry.needles = needles;
}

std::shared_ptr<const Needles> SentSecrets::needles_for(const std::string& host) const {
    const auto found = hosts_.find(host);
    return found == hosts_.end() ? nullptr : found->second.needles;
}

Gateway::Gateway(const Executor& loop, Fd worker_listener)
    : executor(loop),
      tasks(loop),
      watchdog(loop),
      worker(loop, tasks, std::move(worker_listener), std::bind_front(&Gateway::configure, this)),
      resolver(loop, watchdog),
      tls(worker) {
    tasks.spawn("keep deadlines", watchdog.run());
}

void Gateway::configure(channel::Configuration configuration) {
    resolver.use_servers(configuration.resolvers);
    proxy = std::move(configuration.proxy);
    if (configuration.trusted_roots) tls.trust(std::move(*configuration.trusted_roots));
    policy.replace(std::make_shared<const Rules>(std::move(configuration.grant), configuration.perimeter));
    resolver.forget_unless([this](const std::string& name) { return policy.rules()->decide_lookup(name).allowed; });
    configured_.notify_all();
}

Task<> Gateway::configured() {
    co_await configured_.wait_until([this] { return policy.rules() != nullptr; }, never);
}

}  // namespace berth::gateway
