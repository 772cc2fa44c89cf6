// How the local worker keeps room in the pool and in the host's memory.
#include <ranges>

#include "base/log.hpp"
#include "worker/local/host.hpp"
#include "worker/local/local_worker.hpp"
#include "worker/vm/usage.hpp"

namespace berth::worker {
namespace {

constexpr std::int64_t least_disk_room = 256 * mib;
constexpr std::int64_t least_free_memory_mib = 256;

/// A guest reports its free pages two seconds after it has dropped its cache.
constexpr int seconds_for_reclaim = 5;
constexpr auto idle_time = 10s;
constexpr std::size_t max_dispensable = 64;

}  // namespace

void LocalWorker::pace_disks(std::int64_t room) {
    std::vector<Machine*> all;
    if (bases_) all.assign(bases_->warming().begin(), bases_->warming().end());
    // Nobody could delete one that waited.
    for (Machine* machine : all) machine->give_up_if_stalled();
    for (const auto& [id, machine] : machines_) all.push_back(machine.get());
    std::pair<std::int64_t, Machine*> largest;
    for (Machine* machine : all) largest = std::max(largest, {machine->recent_writes(room), machine});
    const bool holds = room_steps_.should_hold(room, largest.first);
    for (Machine* machine : all) machine->pace_disk(room, holds && machine == largest.second);
}

Task<> LocalWorker::maintain() {
    while (!detached_) {
        std::int64_t room = 0;
        std::int64_t available = available_mib_;
        const auto error = co_await attempt(threads_.run([&] {
            storage::MemoryChanges::release_idle_buffer();
            available = available_memory_mib();
            room = pool_.make_room();
        }));
        if (error && disk_room_ != 0) log::error(error->what());
        disk_room_ = room;
        available_mib_ = available;
        pace_disks(room);
        if (on_room_change_) on_room_change_();
        co_await sleep_for(250ms);
    }
}

std::vector<VmId> LocalWorker::stalled_vms() const {
    std::vector<VmId> stalled;
    for (const auto& [id, machine] : machines_) {
        if (machine->stalled()) stalled.push_back(id);
    }
    return stalled;
}

std::optional<Error> LocalWorker::lacks_room() const {
    if (disk_room_ < least_disk_room) {
        return Error(Code::capacity_unavailable, "the host's disk is full, up to its reserve", Reason::disk_full);
    }
    if (available_mib_ < least_free_memory_mib) {
        return Error(Code::capacity_unavailable, "the host has almost no free memory", Reason::memory_full);
    }
    return std::nullopt;
}

Task<> LocalWorker::shrink_pool() {
    for (;;) {
        co_await sleep_for(2s);
        if (detached_) co_return;
        const std::optional<Error> error = co_await attempt(threads_.run([&] { pool_.shrink(); }));
        if (!error) continue;
        log::warn(error->what());
        co_await sleep_for(10min);
    }
}

Task<> LocalWorker::relieve_memory() {
    const std::int64_t reserve =
        options_.memory_reserve_mib.value_or(std::clamp<std::int64_t>(memory_mib_ / 10, 320, 4096));
    for (int seconds_short = 0; !detached_; co_await sleep_for(1s)) {
        dispensable_.clear();
        seconds_short = available_mib_ < reserve ? seconds_short + 1 : 0;
        if (seconds_short == 0) continue;
        if (seconds_short == 1)
            log::warn("the host has only " + std::to_string(available_mib_) +
                      " MiB of memory available, so guests give back their caches, and then idle ones are suspended");
        if (seconds_short % seconds_for_reclaim == 1) {
            for (const auto& [id, machine] : machines_) machine->give_back(true);
        }
        if (seconds_short <= seconds_for_reclaim && available_mib_ > reserve / 2) continue;
        std::vector<std::pair<std::int64_t, VmId>> idle;
        for (const auto& [id, machine] : machines_) {
            if (machine->has_been_idle(idle_time) && machine->used_at() + idle_time <= now())
                idle.emplace_back(machine->vmm(), id);
        }
        co_await threads_.run([&] {
            for (auto& [weight, id] : idle) weight = private_memory_of(static_cast<pid_t>(weight));
        });
        std::ranges::sort(idle, std::greater());
        for (const auto& [weight, id] : idle | std::views::take(max_dispensable)) dispensable_.push_back(id);
    }
}

}  // namespace berth::worker
