#include "vmm/firecracker/firecracker_vm.hpp"

#include "channel/frame.hpp"
#include "vmm/common.hpp"
#include "vmm/memory/memory_changes.hpp"

namespace berth::vmm {
namespace {

namespace fs = std::filesystem;

/// For writing all of a large guest's memory.
constexpr Millis snapshot_time = 10min;

json::object bucket(std::int64_t size, Millis refill) { return {{"size", size}, {"refill_time", refill.count()}}; }

}  // namespace

std::string drive_id(const Drive& drive) { return join(split(drive.file.filename().string(), '-'), "_"); }

FirecrackerVm::FirecrackerVm(Context context, Subprocess process, Path directory)
    : context_(std::move(context)),
      process_(std::move(process)),
      files_{std::move(directory)},
      api_(context_.executor, process_),
      console_(std::make_shared<Console>(context_.executor, files_.console(), process_.end_notifier())) {
    console_->start(context_.tasks, [this] {
        halted_ = true;
        if (on_halt_) on_halt_();
    });
}

/// A saved state has the limits of its time, so they are set after each start.
Task<> FirecrackerVm::limit_disk(bool stall) {
    // A bucket is also the burst that a guest may save up.
    const auto steady = [](std::int64_t rate) { return rate < 100 ? bucket(rate, 1s) : bucket(rate / 10, 100ms); };
    const DiskRates& rates = context_.disk_rates;
    const json::object limiter{{"bandwidth", steady(rates.bytes_per_second)},
                               {"ops", stall ? bucket(1, 1h) : steady(rates.operations_per_second)}};
    std::vector<std::string> ids{"root"};
    for (const Drive& drive : other_drives(files_.directory)) {
        if (drive.writable) ids.push_back(drive_id(drive));
    }
    for (const std::string& id : ids)
        co_await api_.call("PATCH", "/drives/" + id, {{"drive_id", id}, {"rate_limiter", limiter}});
    stalled_ = stall;
}

Task<> FirecrackerVm::note_started() {
    phase_ = Phase::running;
    co_await limit_disk(false);
}

Task<Fd> FirecrackerVm::connect_guest(Deadline deadline) { return api_.connect_vsock(channel::vsock_port, deadline); }

Task<> FirecrackerVm::hold_writes() {
    const ScopeExit turn = co_await turn_.acquire();
    if (!stalled_) co_await limit_disk(true);
}

Task<> FirecrackerVm::pause() {
    const ScopeExit turn = co_await turn_.acquire();
    phase_ = Phase::unknown;
    co_await api_.call("PATCH", "/vm", {{"state", "Paused"}});
    phase_ = Phase::paused;
}

/// After a resume, version 1.16 delivers nothing on vsock until the guest has acknowledged a reset, and it sends one
/// only when it saves its devices. It does that before it opens the snapshot's file, so this costs no snapshot.
Task<> FirecrackerVm::reset_vsock() {
    try {
        co_await api_.call(
            "PUT", "/snapshot/create",
            {{"snapshot_type", "Diff"}, {"snapshot_path", "/no/state"}, {"mem_file_path", "/no/memory"}});
    } catch (const Error& error) {
        if (!error.is(Reason::refused)) throw;
    }
}

Task<> FirecrackerVm::resume() {
    const ScopeExit turn = co_await turn_.acquire();
    const bool unknown = phase_ == Phase::unknown;
    if (unknown) {
        // It answers nothing while it writes a snapshot, which an earlier server may have asked for.
        const std::string info = co_await api_.call("GET", "/", {}, fs::exists(files_.doubt()) ? snapshot_time : 20s);
        phase_ = parse_untrusted_json(info).at("state") == "Running" ? Phase::running : Phase::paused;
    }
    if (stalled_ || unknown) co_await limit_disk(false);
    if (phase_ == Phase::running) co_return;
    if (std::exchange(phase_, Phase::unknown) == Phase::paused) co_await reset_vsock();
    co_await api_.call("PATCH", "/vm", {{"state", "Resumed"}});
    phase_ = Phase::running;
}

Task<> FirecrackerVm::save(bool whole) {
    co_await api_.call("PUT", "/snapshot/create",
                       {{"snapshot_type", whole ? "Full" : "Diff"},
                        {"snapshot_path", files_.state().filename().string()},
                        {"mem_file_path", files_.changes().filename().string()}},
                       snapshot_time);
}

Task<Capture> FirecrackerVm::capture(Path memory) {
    const bool whole = co_await context_.threads.run([&] {
        const bool doubted = fs::exists(files_.doubt());
        write_file(files_.doubt(), "");
        return doubted || !has_exact_holes(files_.changes());
    });
    if (const std::optional<Error> error = co_await attempt(save(whole))) {
        // The next one is whole, so the space can be given back.
        co_await context_.threads.run([this] { advance_baseline(); });
        throw Error(*error);
    }
    phase_ = Phase::saved;
    co_return co_await context_.threads.run([&] {
        fs::remove(files_.doubt());
        return Capture{read_file(files_.state(), max_device_state), [changes = files_.changes(), memory, whole] {
                           return whole ? merge_differing_pages(changes, memory)
                                        : merge_written_ranges(changes, memory);
                       }};
    });
}

void FirecrackerVm::advance_baseline() {
    // Left there, the changes would only be merged again.
    std::ignore = ::truncate(files_.changes().c_str(), 0);
}

Task<std::string> FirecrackerVm::last_words() {
    // Its sockets close a moment before it is gone.
    AsyncFd ended(context_.executor, process_.end_notifier());
    const bool gone = halted_ || co_await ended.wait_readable(after(1s));
    const std::string& text = console_->tail().text.value;
    const std::string last = last_line(text);
    co_return fatal_line(text).value_or(!gone || last.contains("rror") ? last
                                                                       : "the guest halted, or its VMM was killed");
}

Task<> FirecrackerVm::kill() {
    console_->close();
    co_await kill_vmm(context_, process_);
}

}  // namespace berth::vmm
