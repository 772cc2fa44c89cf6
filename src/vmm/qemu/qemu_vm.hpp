// One QEMU process, driven through its monitor.
#pragma once

#include "base/process/subprocess.hpp"
#include "vmm/memory/dirty_memory.hpp"
#include "vmm/qemu/qmp.hpp"
#include "vmm/runtime.hpp"

namespace berth::vmm {

constexpr const char* monitor_socket = "monitor.sock";
constexpr const char* channel_socket = "channel.sock";

/// An adopted process has neither descriptor.
struct QemuProcess {
    Subprocess process;
    Fd first_channel;
    Fd errors;
};

class QemuVm final : public Vm {
public:
    QemuVm(Context context, QemuProcess process, Path directory);
    ~QemuVm() override;

    // For a process that was started with `-incoming defer`.
    Task<> await_machine();
    std::vector<Mapping> find_memory(std::int64_t size) const;
    void follow_directory(Path directory) { directory_ = std::move(directory); }
    Task<> restore_through_monitor(Path state);

    const Subprocess& process() const override { return qemu_.process; }
    Task<Fd> connect_guest(Deadline deadline) override;
    bool keeps_channel() const override { return true; }
    Task<> pause() override;
    Task<> resume() override;
    void begin_capture(storage::MemoryWriter& writer, bool copy_ahead) override;
    Task<std::string> capture(storage::MemoryWriter& writer) override;
    void end_capture(storage::MemoryWriter& /*writer*/) override {}
    void advance_baseline() override { memory_.advance(); }
    void on_halt(std::function<void()> handler) override { on_halt_ = std::move(handler); }
    bool stalled() const override { return stalled_; }
    Task<> expect_full_disk() override { co_return; }
    Task<> hold_writes() override;
    Task<ConsoleTail> console() override;
    Task<std::string> last_words() override;
    Task<> kill() override;

private:
    Qmp& monitor();
    Task<> save_devices(std::string& state);
    Task<> read_console();

    Context context_;
    DirtyMemory memory_;
    QemuProcess qemu_;
    Path directory_;
    /// Adopted, and not yet resumed.
    bool needs_handover_;
    Fd placeholder_;
    std::shared_ptr<Qmp> monitor_;
    std::function<void()> on_halt_;
    ConsoleTail console_;
    bool stalled_ = false;
};

}  // namespace berth::vmm
