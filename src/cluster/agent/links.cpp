#include "cluster/agent/links.hpp"

#include "base/log.hpp"

namespace berth::cluster {
namespace {

constexpr auto greeting_time = 10s;
constexpr auto redial_pause = 300ms;
constexpr std::size_t max_order = 64 * mib;
constexpr std::size_t max_requests = 1U << 20U;

}  // namespace

void Links::dial(const std::string& address) {
    if (!hung_up_ && dialled_.insert(address).second) tasks_.spawn("talk to " + address, attend(address));
}

void Links::follow_roster() {
    for (const auto& [replica, link] : links_) {
        if (agent_.roster().has_left(replica)) link->close("it has lost its lease");
    }
    for (const Replica& replica : agent_.roster().members) {
        if (!links_.contains(replica.number)) dial(replica.address);
    }
    if (!links_.empty()) return;
    for (const std::string& seed : seeds_) dial(seed);
}

Task<> Links::attend(std::string address) {
    if (const std::optional<Error> error = co_await attempt(converse(address))) {
        const std::string complaint = "cannot connect to " + address + ": " + error->what();
        if (links_.empty() && std::exchange(complaint_, complaint).empty()) log::warn(complaint);
    }
    co_await sleep_for(redial_pause);
    dialled_.erase(address);
    follow_roster();
}

Task<> Links::converse(std::string address) {
    const TimeSource& clock = clock_of(tasks_.executor());
    const std::shared_ptr<Connection> link = co_await dialer_(address);
    const ScopeExit hang_up([&] { link->close("the worker has hung up"); });
    co_await link->shake_hands(clock.after(greeting_time));
    link->start(tasks_, {max_order, max_requests, greeting_time}, requests_.handlers());
    const Welcome welcome = co_await link->call(to_replica::hello, clock.after(greeting_time), protocol);
    if (hung_up_) co_return;
    link->set_limits({max_order, max_requests, patience_for(welcome.lease)});
    // The release of a job may have been lost with the last connection.
    agent_.jobs().release_if([&](std::int64_t replica, std::int64_t job) {
        return replica == welcome.replica && std::ranges::count(welcome.jobs, job) == 0;
    });
    if (links_.contains(welcome.replica)) links_.at(welcome.replica)->close("another connection has replaced it");
    links_[welcome.replica] = link;
    complaint_.clear();
    for (const auto& [name, body] : published_) link->post(name, body);
    linked_.notify_all();

    const std::string why = co_await link->wait_closed(never);
    if (!links_.contains(welcome.replica) || links_.at(welcome.replica) != link) co_return;
    links_.erase(welcome.replica);
    if (!hung_up_) log::info("the connection to " + address + " has ended: " + why);
}

std::vector<std::shared_ptr<Connection>> Links::connections() {
    std::vector<std::shared_ptr<Connection>> all;
    all.reserve(links_.size());
    for (const auto& [replica, link] : links_) {
        if (!link->closed()) all.push_back(link);
    }
    if (!all.empty()) std::ranges::rotate(all, all.begin() + static_cast<std::ptrdiff_t>(++turn_ % all.size()));
    return all;
}

Task<bool> Links::wait_for_one(Deadline deadline) {
    return linked_.wait_until([this] { return !links_.empty(); }, deadline);
}

void Links::publish_json(const std::string& name, json::value body) {
    if (published_[name] == body) return;
    for (const auto& [replica, link] : links_) link->post(name, body);
    published_[name] = std::move(body);
}

void Links::hang_up() {
    hung_up_ = true;
    for (const auto& [replica, link] : links_) link->close("the worker is shutting down");
}

void Links::close_streams() {
    for (const auto& [replica, link] : links_) link->close_streams();
}

}  // namespace berth::cluster
