// The interface to a virtual machine monitor. Nothing above it knows which one runs.
#pragma once

#include "base/async.hpp"
#include "base/subprocess.hpp"
#include "model/shape.hpp"
#include "vmm/runtime_info.hpp"

namespace berth::vmm {

/// In a VM's directory: the record of its VMM, for `recorded_process`.
constexpr const char* process_record = "vmm.pid";

struct BootFiles {
    Path kernel;
    Path initrd;
};

struct VmSpec {
    VmId id;
    Shape shape;
    Path directory;  ///< For the runtime's sockets.
    Path disk;
    Path memory;  ///< Mapped privately. The VMM can never write to it.

    /// Either the device state to restore, or what to boot.
    std::optional<Path> state;
    BootFiles boot;

    // The VMM runs in this namespace, on this tap. The caller keeps both open until `launch` returns.
    int network_namespace = -1;
    int tap = -1;

    /// The benchmark's floor: the VMM's own restore procedure, unconfined, and ended with the caller.
    bool bare = false;
};

/// The part of a snapshot that needs the VM to stand still.
struct Capture {
    std::string device_state;

    /// Completes the memory file and returns the bytes written to it. It blocks, and the VM may run meanwhile.
    std::function<std::int64_t()> finish_memory;
};

/// A live VMM. Destroying the object leaves the process running, for a later `adopt`.
class Vm {
public:
    virtual ~Vm() = default;

    virtual const Subprocess& process() const = 0;

    /// A new byte stream to the agent. It ends when the VMM does.
    virtual Task<Fd> connect_guest() = 0;

    virtual Task<> pause() = 0;
    virtual Task<> resume() = 0;

    /// The VM is paused, and `memory` is a copy of the baseline: the file that it started from, or the last one that
    /// `advance_baseline` confirmed.
    virtual Task<Capture> capture(Path memory) = 0;
    virtual void advance_baseline() = 0;

    /// `handler` is told when the guest powers off, reboots or panics.
    virtual void on_halt(std::function<void()> handler) = 0;

    /// Whether a full host disk has stopped the VM. `resume` tries the write again.
    virtual bool stalled() const = 0;

    /// The last that the VMM or the guest's console said, for an error message. Untrusted text.
    virtual Task<std::string> last_words() = 0;

    /// Returns once the process is gone.
    virtual Task<> kill() = 0;
};

class Runtime {
public:
    virtual ~Runtime() = default;

    virtual RuntimeInfo info() const = 0;

    /// Returns as soon as the process exists.
    virtual Task<std::unique_ptr<Vm>> launch(VmSpec spec) = 0;

    /// The Vm can be killed, even if its other calls fail.
    virtual std::unique_ptr<Vm> adopt(Subprocess process, const Path& directory) = 0;
};

}  // namespace berth::vmm
