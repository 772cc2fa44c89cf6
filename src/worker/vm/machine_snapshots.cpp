// How a VM is saved.
#include "storage/reflink.hpp"
#include "worker/vm/machine.hpp"

namespace berth::worker {
namespace {

namespace fs = std::filesystem;

constexpr auto sync_time = 20s;

/// The size of a snapshot is known only once it is taken. With less room than this it is not worth the pause.
constexpr std::int64_t snapshot_room = 128 * mib;

/// The last close of a file without a name frees its cache and its extents, which nothing else should wait for.
Task<> close_later(Threads& threads, Fd file) {
    co_await sleep_for(250ms);
    co_await threads.run([&] { file.reset(); });
}

}  // namespace

Task<> Machine::capture(storage::MemoryWriter* memory, std::string& device_state) {
    if (memory != nullptr) device_state = co_await vm_->capture(*memory);
}

/// Returns the old one. It blocks.
Fd Machine::advance_baseline(const Path& memory) {
    Fd old;
    if (!fs::equivalent(memory, files_.memory())) {
        const Path link = files_.memory().string() + ".new";
        fs::remove(link);
        fs::create_hard_link(memory, link);
        old = open_file(files_.memory(), O_PATH);
        fs::rename(link, files_.memory());
    }
    vm_->advance_baseline();
    return old;
}

Task<> Machine::take_snapshot(const storage::SnapshotFiles& target, const SnapshotRequest& request,
                              SnapshotResult& result) {
    const bool full = request.type == SnapshotType::full;
    const bool was_paused = paused_;
    // A disk alone would lack what the guest has yet to write. If it will not, the snapshot is as after a power cut.
    // A suspended sandbox's volumes should not depend on its memory either.
    const bool syncs = !full || (request.leave_paused && !storage::volumes_in(files_.directory).empty());
    if (syncs && !paused_) co_await attempt(discard(link_->call(channel::Call::sync, nullptr, after(sync_time))));
    co_await trim_for_keeping();
    // If that fails, the baseline stays as it was, and the VMM's memory is compared with it.
    if (full) co_await attempt(settle_snapshot());
    const ScopeExit turn = full ? co_await settling_.acquire() : ScopeExit();
    const bool goes_on = !was_paused && !request.leave_paused;
    storage::Manifest manifest{.type = request.type, .shape = request.shape};
    std::unique_ptr<storage::MemoryWriter> memory;
    co_await context_.threads.run([&] {
        context_.pool.require(snapshot_room, "a snapshot");
        manifest.runtime = decode<RuntimeInfo>(read_file(files_.runtime()));
        target.begin();
        if (full) {
            storage::share_modules(storage::modules_in(files_.directory), target.directory());
            memory = std::make_unique<storage::MemoryWriter>(
                files_.memory(), target.memory(), [this](std::int64_t bytes) { context_.pool.make_room(bytes); });
            vm_->begin_capture(*memory, goes_on);
        }
        storage::write_back(files_.disk());
        for (const Path& volume : storage::volumes_in(files_.directory)) storage::write_back(volume);
    });

    const Clock::time_point paused_at = Clock::now();
    co_await pause();
    manifest.agent_version = static_cast<int>(co_await link_->greeted({}));
    std::string device_state;
    co_await both(capture(memory.get(), device_state),
                  context_.threads.run([&] { files_.copy_disks_to(target, request.with_volumes); }));
    writes_.skip();
    if (goes_on) co_await resume();
    result.pause_micros = static_cast<std::int64_t>(millis_since(paused_at) * 1000);

    std::optional<storage::MemoryChanges> journal;
    Fd old_memory;
    co_await context_.threads.run([&] {
        if (full) {
            vm_->end_capture(*memory);
            result.memory_bytes = memory->bytes_added();
            // A snapshot that need not be durable is about to be used.
            if (request.durable && !memory->has_flushed() && storage::is_sealed_image(files_.memory())) {
                target.write_journal(files_.memory(), journal.emplace(memory->take()));
            } else {
                memory->flush();
            }
            memory.reset();
        }
        target.seal(manifest, device_state);
        if (request.durable) target.make_durable();
        if (full && !journal) old_memory = advance_baseline(target.memory());
    });
    if (journal && !request.leave_paused) unsettled_.emplace(target, std::move(*journal));
    if (old_memory)
        context_.tasks.spawn("free a guest's old memory", close_later(context_.threads, std::move(old_memory)));
}

Task<> Machine::settle_snapshot() {
    const ScopeExit turn = co_await settling_.acquire();
    std::optional<Journalled> last = std::exchange(unsettled_, std::nullopt);
    if (!last) co_return;
    if (released_) co_return co_await context_.threads.run([&] { last->snapshot.replay_journal(); });
    const Path own = files_.memory().string() + ".next";
    co_await context_.threads.run([&] {
        last->snapshot.replay_journal();
        std::error_code missing;
        fs::remove(own, missing);
        fs::create_hard_link(last->snapshot.memory(), own, missing);
        if (missing) {
            // The snapshot has been deleted already.
            storage::MemoryWriter writer(files_.memory(), own);
            writer.flush();
            last->changes.apply_to(storage::open_for_pages(own));
            storage::seal_image(own);
            // Or the next snapshot would have to wait for that.
            sync_path(own);
        }
        advance_baseline(own);
        fs::remove(own);
    });
}

Task<> Machine::unshare_baseline() {
    const ScopeExit turn = co_await settling_.acquire();
    if (released_) co_return;
    co_await context_.threads.run([this] {
        const Path own = files_.memory().string() + ".next";
        if (storage::is_unshared(open_file(files_.memory(), O_RDONLY))) return;
        fs::remove(own);
        storage::reflink(files_.memory(), own);
        storage::seal_image(own);
        fs::rename(own, files_.memory());
    });
}

Task<SnapshotResult> Machine::snapshot(storage::SnapshotFiles target, SnapshotRequest request) {
    const bool was_paused = paused_;
    SnapshotResult result;
    const std::optional<Error> error = co_await attempt(take_snapshot(target, request, result));
    if (!error) co_return result;
    if (!was_paused) co_await attempt(resume());
    co_await context_.threads.run([&] { target.remove(); });
    throw Error(*error);
}

}  // namespace berth::worker
