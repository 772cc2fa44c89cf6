#include "cluster/member/snapshot_cache.hpp"

#include <ranges>

namespace berth::cluster {
namespace {

constexpr std::size_t max_announced = 256;

/// Not every deletion reaches every worker, and no copy should outlive its snapshot for long.
constexpr auto unused_time = 24h;

std::multimap<Timestamp, SnapshotId> by_use(const std::map<SnapshotId, Timestamp>& used_at) {
    std::multimap<Timestamp, SnapshotId> sorted;
    for (const auto& [id, time] : used_at) sorted.emplace(time, id);
    return sorted;
}

}  // namespace

void SnapshotCache::touch(const SnapshotId& id) {
    used_at_[id] = now();
    trim_at_ = {};
}

void SnapshotCache::drop(const SnapshotId& id) {
    used_at_[id] = 0;
    trim_at_ = {};
}

std::vector<SnapshotId> SnapshotCache::recent() const {
    const std::multimap<Timestamp, SnapshotId> sorted = by_use(used_at_);
    std::vector<SnapshotId> ids;
    for (const auto& [time, id] : sorted | std::views::reverse | std::views::take(max_announced)) ids.push_back(id);
    return ids;
}

Task<> SnapshotCache::trim() {
    if (Clock::now() < trim_at_ && !worker_.disk_is_full()) co_return;
    trim_at_ = after(10min);
    const std::map<SnapshotId, std::int64_t> sizes = co_await worker_.snapshot_sizes();
    std::erase_if(used_at_, [&](const auto& entry) {
        return !sizes.contains(entry.first) && jobs_.users_of(entry.first.str()) == 0;
    });
    std::int64_t total = 0;
    for (const auto& [id, size] : sizes) {
        used_at_.try_emplace(id, now());
        total += size;
    }
    for (const auto& [time, id] : by_use(used_at_)) {
        if (total <= limit_ && time + unused_time > now() && !worker_.disk_is_full()) break;
        if (jobs_.users_of(id.str()) != 0 || !sizes.contains(id)) {
            trim_at_ = {};
            continue;
        }
        const ScopeExit turn = co_await jobs_.take_turn(id.str());
        used_at_.erase(id);
        co_await worker_.evict_snapshot(id);
        total -= sizes.at(id);
    }
}

}  // namespace berth::cluster
