#include "vmm/qemu/qemu_vm.hpp"

#include <algorithm>

#include "vmm/common.hpp"
#include "vmm/memory/guest_memory.hpp"
#include "vmm/qemu/qemu_descriptors.hpp"

namespace berth::vmm {
namespace {

std::string telling_line(std::string_view text) {
    const std::string line = fatal_line(text).value_or(last_line(text));
    return line.contains("waiting for connection") ? "" : line;
}

}  // namespace

QemuVm::QemuVm(Context context, QemuProcess process, Path directory)
    : context_(std::move(context)),
      memory_(static_cast<bool>(process.first_channel)),
      qemu_(std::move(process)),
      directory_(std::move(directory)),
      needs_handover_(!qemu_.first_channel) {}

QemuVm::~QemuVm() {
    if (monitor_) monitor_->close();
}

Qmp& QemuVm::monitor() {
    if (monitor_) return *monitor_;
    monitor_ = std::make_shared<Qmp>(context_.executor, connect_unix(directory_ / monitor_socket));
    monitor_->start(context_.tasks, [this](std::string_view event, const json::value& data) {
        if (event == "SHUTDOWN" && on_halt_) on_halt_();
        if (event == "BLOCK_IO_ERROR" && data.at("action") == "stop") stalled_ = true;
    });
    return *monitor_;
}

Task<> QemuVm::await_machine() { co_await monitor().execute("query-status"); }

Task<> QemuVm::restore_through_monitor(Path state) {
    const Fd file = open_file(state, O_RDONLY);
    co_await monitor().execute("getfd", {{"fdname", "state"}}, file.get());
    co_await monitor().execute("migrate-incoming", {{"uri", "fd:state"}});
    co_await resume();
}

Task<Fd> QemuVm::connect_guest(Deadline /*deadline*/) {
    // From here on a halt must be noticed.
    monitor();
    const Fd closed_after_connecting = std::move(placeholder_);
    co_return qemu_.first_channel ? std::move(qemu_.first_channel) : connect_unix(directory_ / channel_socket);
}

Task<> QemuVm::pause() { co_await monitor().execute("stop"); }

Task<> QemuVm::hold_writes() {
    stalled_ = true;
    co_await pause();
}

Task<> QemuVm::resume() {
    stalled_ = false;
    // A QEMU that was stopped has missed the last server's hang-up. A write to that dead socket throttles the guest's
    // port until the next hang-up, which this connection supplies when the real one is waiting behind it.
    if (std::exchange(needs_handover_, false)) placeholder_ = connect_unix(directory_ / channel_socket);
    co_await monitor().execute("cont");
}

Task<> QemuVm::save_devices(std::string& state) {
    const Fd file = memory_file("device-state");
    const Fd for_writing = open_file(path_of(file), O_WRONLY);
    const json::value added = co_await monitor().execute("add-fd", {}, for_writing.get());
    const std::int64_t set = added.at("fdset-id").as_int64();
    // Despite its name the command needs no Xen. It saves every device, and no memory.
    co_await monitor().execute("xen-save-devices-state",
                               {{"filename", "/dev/fdset/" + std::to_string(set)}, {"live", false}});
    state = read_all(file, max_device_state);
    // QEMU keeps its descriptor while the VM is stopped, so give the memory back here.
    check(::ftruncate(file.get(), 0), "truncate");
    co_await monitor().execute("remove-fd", {{"fdset-id", set}});
}

std::vector<Mapping> QemuVm::find_memory(std::int64_t size) const {
    return find_mapped_memory(qemu_.process.pid(), {{0, size}});
}

void QemuVm::begin_capture(storage::MemoryWriter& writer, bool copy_ahead) {
    memory_.begin();
    const std::vector<Mapping> memory = copy_ahead ? find_memory(writer.memory_size()) : std::vector<Mapping>();
    if (!memory.empty()) memory_.copy_ahead(memory, qemu_.process.borrow(qemu_fd::userfaults), writer);
}

Task<std::string> QemuVm::capture(storage::MemoryWriter& writer) {
    if (stalled_) throw Error(Code::capacity_unavailable, "the sandbox is waiting for space on the host's disk");
    std::string state;
    std::vector<Task<>> steps;
    bool found = false;
    steps.push_back(context_.threads.run([&] {
        const std::vector<Mapping> memory = find_memory(writer.memory_size());
        found = !memory.empty();
        if (found) memory_.finish(memory, qemu_.process.borrow(qemu_fd::userfaults), writer);
    }));
    steps.push_back(save_devices(state));
    co_await all_of(std::move(steps));
    if (!found) throw lost_memory(on_halt_);
    // A process that has died shows no written pages, so the scan counts only if QEMU has outlived it.
    co_await await_machine();
    co_return state;
}

/// QEMU gives each byte out once.
Task<> QemuVm::read_console() {
    const json::value more = co_await monitor().execute(
        "ringbuf-read", {{"device", "console"}, {"size", ConsoleTail::kept}, {"format", "base64"}}, -1, 2s);
    console_.append(from_base64(more.as_string()).value_or(""));
}

Task<ConsoleTail> QemuVm::console() {
    co_await attempt(read_console());
    co_return console_;
}

Task<std::string> QemuVm::last_words() {
    try {
        co_await read_console();
        co_return telling_line(console_.text.value);
    } catch (const std::exception&) {
        // QEMU has ended, and may have said why.
        std::array<char, 4 * kib> text;
        const ssize_t count = ::read(qemu_.errors.get(), text.data(), text.size());
        co_return telling_line({text.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0))});
    }
}

Task<> QemuVm::kill() {
    co_await kill_vmm(context_, qemu_.process);
    if (monitor_) monitor_->close();
}

}  // namespace berth::vmm
