// The interface to a virtual machine monitor. Nothing above it knows which one runs.
#pragma once

#include "base/async/async.hpp"
#include "base/process/subprocess.hpp"
#include "model/runtime_info.hpp"
#include "model/shape.hpp"
#include "model/stats.hpp"
#include "storage/memory_writer.hpp"

namespace berth::vmm {

/// In a VM's directory: the record of its VMM, for `recorded_process`.
constexpr const char* process_record = "vmm.pid";

struct BootFiles {
    Path kernel;
    Path initrd;
    Path modules;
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

    /// What the guest has been shown, if it is not what `Runtime::info` says.
    std::optional<RuntimeInfo> machine;

    /// The VMM runs on this tap, which is called `guest_network::tap_name`, in this namespace and cgroup.
    Fd tap;
    int network_namespace = -1;
    CgroupEntry cgroup;

    /// The benchmark's floor: the VMM's own restore procedure, with no jail but the VMM's own.
    bool bare = false;
};

struct Drive {
    Path file;
    bool writable = false;
};

/// Those that a VM has after its root disk, in their order: whichever are in its directory.
std::vector<Drive> other_drives(const Path& directory);

/// A live VMM. Destroying the object leaves the process running, for a later `adopt`.
class Vm {
public:
    virtual ~Vm() = default;

    virtual const Subprocess& process() const = 0;

    /// A new byte stream to the agent. It ends when the VMM does.
    virtual Task<Fd> connect_guest(Deadline deadline) = 0;

    /// If not, a pause ends that stream, and the caller makes another after `resume`.
    virtual bool keeps_channel() const = 0;

    virtual Task<> pause() = 0;
    virtual Task<> resume() = 0;

    // A snapshot makes these three calls. Together they give `writer` all that differs from the baseline, which is the
    // file that the VM started from, or the last one that `advance_baseline` confirmed.
    /// With `copy_ahead` it does as much as it can while the guest runs. It blocks.
    virtual void begin_capture(storage::MemoryWriter& writer, bool copy_ahead) = 0;
    /// The VM is paused. Returns the state of its devices.
    virtual Task<std::string> capture(storage::MemoryWriter& writer) = 0;
    /// The guest may run again. It blocks.
    virtual void end_capture(storage::MemoryWriter& writer) = 0;

    /// It blocks.
    virtual void advance_baseline() = 0;

    /// `handler` is told when the guest powers off, reboots or panics.
    virtual void on_halt(std::function<void()> handler) = 0;

    /// Whether a full host disk has stopped the VM. `resume` tries the write again.
    virtual bool stalled() const = 0;

    /// The pool is about to be full. A VMM that would then fail the guest's writes stalls ahead of that.
    virtual Task<> expect_full_disk() = 0;

    /// Stalls the VM, while the pool still has room for others.
    virtual Task<> hold_writes() = 0;

    /// It does not fail once the VMM has gone.
    virtual Task<ConsoleTail> console() = 0;

    /// The last that the VMM or the guest's console said, for an error message. Untrusted text.
    virtual Task<std::string> last_words() = 0;

    /// Returns once the process is gone.
    virtual Task<> kill() = 0;
};

/// A VMM that has started, and is nobody's yet. It ends with this process.
class Standby {
public:
    virtual ~Standby() = default;

    /// Until `load`, it can only be watched and killed.
    virtual Vm& vm() = 0;

    virtual void follow_directory(Path directory) = 0;

    /// Its disk has been filled. If this throws, no process is left.
    virtual Task<> load(Path memory, Path state) = 0;

    /// From now on it outlives this process.
    virtual std::unique_ptr<Vm> release() = 0;
};

class Runtime {
public:
    virtual ~Runtime() = default;

    virtual RuntimeInfo info() const = 0;

    /// Returns without waiting for the guest. If it throws, no process is left.
    virtual Task<std::unique_ptr<Vm>> launch(VmSpec spec) = 0;

    /// The disk and the memory of `spec` are empty files of the right size. If it throws, no process is left.
    virtual Task<std::unique_ptr<Standby>> start_ahead(VmSpec spec) = 0;
};

/// For each VM. 0 is no limit.
struct DiskRates {
    std::int64_t bytes_per_second = 0;
    std::int64_t operations_per_second = 0;
};

struct Tuning {
    DiskRates disk_rates;
    std::string cpu_baseline;  ///< Empty: guests see the host's CPU.
    bool vmm_diffs = false;  ///< A VMM that can report the changed pages is asked for them, whatever the kernel offers.
};

struct Context {
    Executor executor;
    TaskGroup& tasks;
    Threads& threads;
    gid_t group = 0;  ///< The installation's.
    Tuning tuning;
};

/// An installed VMM, and how it would run.
struct Program {
    std::string name;
    std::string version;
    Path path;
    bool kvm = false;
};

/// All that the registry knows of one VMM. Its functions block.
struct Driver {
    std::string_view name;
    std::string_view short_name;  ///< The API takes it too.
    bool can_emulate = false;

    /// `chosen` is the path that the settings give, if any. Throws if there is no usable program.
    Program (*find)(const Path& chosen, const Path& cache_dir);
    /// Keeps a copy of `current` in the data directory if its snapshots need that very version. Returns the other
    /// versions that this host has.
    std::vector<Program> (*keep_versions)(const Program& current, const Path& cache_dir, const Path& data_dir);
    std::unique_ptr<Runtime> (*make_runtime)(const Context& context, const Program& program);

    /// Whether the VM in this directory is one of its own.
    bool (*owns)(const Path& directory);
    std::unique_ptr<Vm> (*adopt)(const Context& context, Subprocess process, const Path& directory);
};

}  // namespace berth::vmm
