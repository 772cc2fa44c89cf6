// How a guest's unused disk space and memory come back to the host.
#include "storage/reflink.hpp"
#include "worker/vm/machine.hpp"

namespace berth::worker {
namespace {

/// A trim holds the guest's writers up for a moment, so a busy guest keeps more.
constexpr std::int64_t least_when_busy = 64 * mib;
constexpr std::int64_t least_at_rest = 4 * mib;

/// It counts from before the guest's lease, and ends well within that.
constexpr auto trim_time = channel::trim_lease * 2 / 3;
constexpr auto trim_time_before_keeping = 10s;

/// How soon a trim notices that it has to end.
constexpr auto trim_poll = 20ms;

/// A little less than a heartbeat.
constexpr auto idle_time = 9s;

/// The guest names blocks of its own disk, so a lie harms only itself. `next` is where the last extent has ended.
void punch_listed(const Fd& disk, std::string_view list, std::int64_t& next, Deadline deadline) {
    constexpr std::size_t entry_size = 16;
    const auto size = static_cast<std::uint64_t>(file_size(disk));
    for (; list.size() >= entry_size && Clock::now() < deadline; list.remove_prefix(entry_size)) {
        const std::uint64_t offset = channel::read_big_endian(list.substr(0, 8));
        const std::uint64_t length = channel::read_big_endian(list.substr(8, 8));
        if (std::cmp_less(offset, next) || offset > size || length < channel::least_trimmed_extent ||
            length > size - offset || (offset | length) % storage::page_size != 0)
            throw Error(Code::internal, "the guest listed free blocks that its disk cannot have");
        const storage::Extent free{static_cast<std::int64_t>(offset), static_cast<std::int64_t>(length)};
        storage::punch_hole(disk, free);
        next = free.end();
    }
}

}  // namespace

/// The guest keeps the filesystem frozen for as long as this has the stream, so no listed block comes into use.
Task<> Machine::trim_drive(channel::Trim request, Path file, Deadline deadline) {
    const std::uint64_t ended = trims_ended_;
    request.allocated = storage::allocated_to(file);
    std::unique_ptr<channel::Stream> stream = link_->open({channel::Call::trim, to_json(request)});
    Fd disk;
    for (std::int64_t next = 0;;) {
        const std::optional<channel::Frame> frame = co_await stream->read(after(trim_poll));
        if (frame && frame->type == channel::FrameType::close) co_return;
        if (ended != trims_ended_ || link_->ended() || Clock::now() >= deadline)
            throw Error(Code::service_unavailable, "the trim was cut short");
        if (!frame) continue;
        if (frame->type == channel::FrameType::event) break;
        co_await context_.threads.run([&] {
            if (!disk) disk = open_file(file, O_WRONLY);
            punch_listed(disk, frame->payload, next, deadline);
        });
    }
    stream.reset();
    link_->open({channel::Call::trim, to_json(channel::Trim{request.drive, storage::allocated_to(file)})});
}

Task<> Machine::trim(std::int64_t least, Deadline deadline) {
    const std::uint64_t ended = trims_ended_;
    const ScopeExit turn = co_await trimming_.acquire();
    std::vector<Path> drives = storage::volumes_in(files_.directory);
    drives.insert(drives.begin(), files_.disk());
    for (std::int64_t drive = 0; drive < std::ssize(drives); ++drive) {
        if (ended != trims_ended_ || paused_ || stalled())
            throw Error(Code::service_unavailable, "the guest is not at hand for a trim");
        co_await trim_drive({.drive = drive, .least = least}, drives[drive], deadline);
    }
}

Task<> Machine::end_trim() {
    ++trims_ended_;
    const ScopeExit turn = co_await trimming_.acquire();
}

Task<> Machine::trim_for_keeping() {
    co_await end_trim();
    co_await attempt(trim(least_at_rest, after(trim_time_before_keeping)));
}

void Machine::give_back(bool urgent) {
    if (!paused_ && !released_ && (urgent || busy_.worked_at > emptied_at_) && !std::exchange(reclaiming_, true))
        context_.tasks.spawn("reclaim from " + id_.str(), reclaim(shared_from_this(), urgent));
}

/// An agent of version 0.1.0 refuses both calls.
Task<> Machine::reclaim(std::shared_ptr<Machine> self, bool urgent) {
    const ScopeExit done([&] { self->reclaiming_ = false; });
    if (urgent) co_await attempt(self->sample_activity(after(5s)));
    const Timestamp time = now();
    if (self->shutting_down_ || self->busy_.worked_at <= self->emptied_at_) co_return;
    const bool is_idle = self->has_been_idle(idle_time);
    const bool trimmed = !co_await attempt(self->trim(is_idle ? least_at_rest : least_when_busy, after(trim_time)));
    if (!is_idle && !urgent) co_return;
    co_await attempt(discard(self->link_->call(channel::Call::drop_cache, nullptr, after(1min))));
    if (trimmed && is_idle) self->emptied_at_ = time;
}

}  // namespace berth::worker
