#include "vmm/firecracker/firecracker_vm.hpp"

#include "channel/frame.hpp"
#include "vmm/common.hpp"
#include "vmm/firecracker/firecracker_boot.hpp"
#include "vmm/memory/diff_file.hpp"
#include "vmm/memory/guest_memory.hpp"
#include "vmm/memory/userfaults.hpp"

namespace berth::vmm {
namespace {

namespace fs = std::filesystem;

/// For writing all of a large guest's memory.
constexpr Millis snapshot_time = 10min;

/// A stalled disk gets one operation in this time.
constexpr Millis stall_refill = 1h;

json::object bucket(std::int64_t size, Millis refill) { return {{"size", size}, {"refill_time", refill.count()}}; }

}  // namespace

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
    const DiskRates& rates = context_.tuning.disk_rates;
    const json::object limiter{{"bandwidth", steady(rates.bytes_per_second)},
                               {"ops", stall ? bucket(1, stall_refill) : steady(rates.operations_per_second)}};
    std::vector<std::string> ids{"root"};
    for (const Drive& drive : other_drives(files_.directory)) {
        if (drive.writable) ids.push_back(drive_id(drive));
    }
    for (const std::string& id : ids)
        co_await api_.call("PATCH", "/drives/" + id, {{"drive_id", id}, {"rate_limiter", limiter}});
    stalled_ = stall;
}

Task<bool> FirecrackerVm::is_disk_held() {
    const json::value config = parse_untrusted_json(co_await api_.call("GET", "/vm/config"));
    co_return std::ranges::any_of(config.at("drives").as_array(), [](const json::value& drive) {
        std::error_code absent;
        const json::value* refill = drive.find_pointer("/rate_limiter/ops/refill_time", absent);
        return refill != nullptr && *refill == stall_refill.count();
    });
}

Task<> FirecrackerVm::prepare(bool tracks_writes) {
    co_await api_.wait_until_listening(after(60s));
    memory_ = DirtyMemory(true);
    if (!tracks_writes) co_return;
    co_await context_.threads.run([this] {
        if (const std::optional<int> descriptor = plant_userfaultfd(process_))
            write_file(files_.userfaults(), std::to_string(*descriptor));
    });
}

Task<> FirecrackerVm::boot(Shape shape, RuntimeInfo machine) {
    co_await context_.threads.run([this] { write_file(files_.booted(), ""); });
    co_await boot_guest(api_, shape, files_.directory, std::move(machine));
    phase_ = Phase::running;
    co_await limit_disk(false);
}

Task<> FirecrackerVm::load() {
    const json::object memory{{"backend_type", "File"}, {"backend_path", "memory"}};
    co_await api_.call("PUT", "/snapshot/load",
                       {{"snapshot_path", "state"},
                        {"mem_backend", memory},
                        {"track_dirty_pages", !fs::exists(files_.userfaults())},
                        {"resume_vm", true}});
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

Task<> FirecrackerVm::save(const char* type, Path state, Path memory) {
    co_await api_.call("PUT", "/snapshot/create",
                       {{"snapshot_type", type}, {"snapshot_path", state.string()}, {"mem_file_path", memory.string()}},
                       snapshot_time);
}

/// It has no call for the devices alone. But it saves them, and writes `state`, before it opens the file for the
/// memory.
Task<> FirecrackerVm::save_devices(Path state) {
    try {
        co_await save("Diff", std::move(state), "/no/memory");
    } catch (const Error& error) {
        if (!error.is(Reason::refused) || !std::string_view(error.what()).contains(expected_complaint)) throw;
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
    // The pool may be as full as it was when an earlier server held the writes, and they would then fail.
    if (unknown && !stalled_ && co_await is_disk_held()) {
        stalled_ = true;
    } else if (stalled_ || unknown) {
        co_await limit_disk(false);
    }
    if (phase_ == Phase::running) co_return;
    // After a resume, 1.16.1 delivers nothing on vsock until the guest has acknowledged a reset, and it sends one only
    // when it saves its devices.
    if (std::exchange(phase_, Phase::unknown) == Phase::paused) co_await save_devices("/no/state");
    co_await api_.call("PATCH", "/vm", {{"state", "Resumed"}});
    phase_ = Phase::running;
}

std::vector<Mapping> FirecrackerVm::find_memory(std::int64_t size) {
    if (!fs::exists(files_.booted())) return find_mapped_memory(process_.pid(), memory_regions(size));
    if (anonymous_memory_.empty()) anonymous_memory_ = find_anonymous_memory(process_.pid(), memory_regions(size));
    return anonymous_memory_;
}

Fd FirecrackerVm::userfaults() const {
    const std::optional<std::int64_t> number = parse_integer(read_file_if_present(files_.userfaults()).value_or(""));
    return number ? process_.borrow(static_cast<int>(*number)) : Fd();
}

void FirecrackerVm::begin_capture(storage::MemoryWriter& writer, bool copy_ahead) {
    memory_.begin();
    check(::truncate(files_.state().c_str(), 0), "empty a VMM's state");
    const bool is_tracked = fs::exists(files_.userfaults());
    const std::vector<Mapping> memory = is_tracked ? find_memory(writer.memory_size()) : std::vector<Mapping>();
    if (!memory.empty()) {
        method_ = Method::tracked;
        if (copy_ahead) memory_.copy_ahead(memory, userfaults(), writer);
        return;
    }
    writer.make_room_for_all();
    const bool keeps_log = !is_tracked || fs::exists(files_.booted());
    method_ =
        keeps_log && !fs::exists(files_.doubt()) && has_exact_holes(files_.changes()) ? Method::diff : Method::whole;
}

Task<> FirecrackerVm::save_changes() {
    co_await context_.threads.run([&] { write_file(files_.doubt(), ""); });
    const std::optional<Error> error = co_await attempt(
        save(method_ == Method::whole ? "Full" : "Diff", files_.state().filename(), files_.changes().filename()));
    // After a failure the next one is whole, so the space can be given back.
    co_await context_.threads.run(
        [&] { error ? fs::resize_file(files_.changes(), 0) : void(fs::remove(files_.doubt())); });
    if (error) throw Error(*error);
}

Task<std::string> FirecrackerVm::capture(storage::MemoryWriter& writer) {
    if (method_ == Method::tracked) co_await save_devices(files_.state().filename());
    // The second is in case a later version opens both files first.
    if (method_ != Method::tracked || fs::file_size(files_.state()) == 0) co_await save_changes();
    phase_ = Phase::saved;
    bool is_lost = false;
    std::string state = co_await context_.threads.run([&] {
        // Only now, since saving the devices writes to the guest's memory.
        const std::vector<Mapping> memory = find_memory(writer.memory_size());
        freed_.clear();
        if (method_ == Method::tracked) {
            is_lost = memory.empty();
            if (!is_lost) memory_.finish(memory, userfaults(), writer);
        } else {
            for (const Mapping& mapping : memory) std::ranges::copy(mapping.freed_pages(), std::back_inserter(freed_));
        }
        return read_file(files_.state(), max_device_state);
    });
    if (is_lost) throw lost_memory(on_halt_);
    // A process that has died shows no written pages, so the scan counts only if Firecracker has outlived it.
    co_await api_.call("GET", "/");
    co_return state;
}

void FirecrackerVm::end_capture(storage::MemoryWriter& writer) {
    if (method_ == Method::tracked) return;
    (method_ == Method::whole ? add_differing_pages : add_written_ranges)(files_.changes(), writer);
    for (const Extent& freed : std::exchange(freed_, {})) writer.add_hole(freed);
}

void FirecrackerVm::advance_baseline() {
    if (method_ == Method::tracked) memory_.advance();
    // Left there, the changes would only be merged again.
    std::ignore = ::truncate(files_.changes().c_str(), 0);
}

Task<std::string> FirecrackerVm::last_words() {
    // Its sockets close a moment before it is gone.
    AsyncFd ended(context_.executor, process_.end_notifier());
    const bool gone = halted_ || co_await ended.wait_readable(after(1s));
    const std::string& text = console_->tail().text.value;
    const std::string last = last_line(text);
    // A kernel that powers off shuts its devices down first, and then reports the errors that follow from that.
    const bool vmm_failed = last.contains("rror") && !last.starts_with('[');
    co_return fatal_line(text).value_or((gone || halted_) && !vmm_failed ? "the guest halted, or its VMM was killed"
                                                                         : last);
}

Task<> FirecrackerVm::kill() {
    console_->close();
    co_await kill_vmm(context_, process_);
}

}  // namespace berth::vmm
