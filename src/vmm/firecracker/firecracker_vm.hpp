// One Firecracker process, driven through its API.
#pragma once

#include "vmm/console.hpp"
#include "vmm/firecracker/firecracker_api.hpp"
#include "vmm/runtime.hpp"

namespace berth::vmm {

/// In the VM's directory. Besides its disk, the VMM can write only to the first three.
struct FirecrackerFiles {
    Path directory;

    Path console() const { return directory / "console"; }
    Path state() const { return directory / "new-state"; }

    /// Sparse: the pages that have changed since the baseline, as far as the VMM has been asked for them.
    Path changes() const { return directory / "changes"; }

    /// While this exists, `changes` may lack pages that the VMM no longer counts as changed.
    Path doubt() const { return directory / "doubt"; }
};

/// Its name in the API, which allows no hyphen.
std::string drive_id(const Drive& drive);

class FirecrackerVm final : public Vm {
public:
    FirecrackerVm(Context context, Subprocess process, Path directory);
    ~FirecrackerVm() override { console_->close(); }

    FirecrackerApi& api() { return api_; }

    /// For a VM that has just been booted or restored.
    Task<> note_started();

    const Subprocess& process() const override { return process_; }
    Task<Fd> connect_guest(Deadline deadline) override;
    bool keeps_channel() const override { return false; }
    Task<> pause() override;
    Task<> resume() override;
    Task<Capture> capture(Path memory) override;
    void advance_baseline() override;
    void on_halt(std::function<void()> handler) override { on_halt_ = std::move(handler); }
    bool stalled() const override { return stalled_; }
    Task<> expect_full_disk() override { return hold_writes(); }
    Task<> hold_writes() override;
    Task<ConsoleTail> console() override { co_return console_->tail(); }
    Task<std::string> last_words() override;
    Task<> kill() override;

private:
    enum class Phase : std::uint8_t { unknown, running, paused, saved };

    Task<> limit_disk(bool stall);
    Task<> save(bool whole);
    Task<> reset_vsock();

    Context context_;
    Subprocess process_;
    FirecrackerFiles files_;
    FirecrackerApi api_;
    std::shared_ptr<Console> console_;
    std::function<void()> on_halt_;
    Semaphore turn_{1};
    Phase phase_ = Phase::unknown;
    bool stalled_ = false;
    bool halted_ = false;
};

}  // namespace berth::vmm
