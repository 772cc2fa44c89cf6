// What host and guest say to each other. Each request opens a stream, and the guest's Reply closes it.
#pragma once

#include "model/command.hpp"

namespace berth::channel {

struct Identity {
    std::string hostname;
    std::string machine_id;
};
BERTH_RECORD(Identity, hostname, machine_id)

/// Sets the clock, applies whatever else is given, and only then thaws the workload. After one with an identity, a
/// frozen workload stays so until the host's next message.
///
/// It travels as words with spaces between, because every start waits for it, and an emulated guest takes longer to
/// enter a JSON parser for the first time than to do the work.
struct Resume {
    Timestamp clock = 0;
    std::string entropy;
    std::optional<Identity> identity;  ///< The guest is a new sandbox, so it holds no place for earlier readers.

    std::string to_words() const;
    static Resume from_words(std::string_view words);
};

/// Streams a process's output: an event with its pid, then output with a `Gap` event wherever some is lost. Replies
/// with its Exit.
struct Attach {
    std::string process;
    std::optional<Command> start;  ///< Run this, unless the process is known.
    std::int64_t after = 0;        ///< The last sequence number that the reader has.
};
BERTH_RECORD(Attach, process, start, after)

struct Gap {
    std::int64_t next = 0;    ///< The sequence number that follows.
    std::int64_t offset = 0;  ///< How many bytes the process wrote before that.
};
BERTH_RECORD(Gap, next, offset)

/// Has exactly one member.
struct ProcessEvent {
    std::optional<int> pid;
    std::optional<Gap> gap;
};
BERTH_RECORD(ProcessEvent, pid, gap)

/// A data frame of output starts with the descriptor (1 or 2) and a 64-bit sequence number.
constexpr std::size_t output_prefix_size = 9;

struct ListProcesses {
    std::string after;
    std::int64_t limit = 100;
};
BERTH_RECORD(ListProcesses, after, limit)

struct ProcessPage {
    std::vector<ProcessInfo> processes;
    bool more = false;
};
BERTH_RECORD(ProcessPage, processes, more)

/// SIGKILL goes to the whole tree, any other signal to the process group.
struct SendSignal {
    std::string process;
    int signal = 0;
};
BERTH_RECORD(SendSignal, process, signal)

/// Replies once the process has taken all of its input so far.
struct WriteInput {
    std::string process;
    Bytes data;
    /// How much input came before. What the process has had already is skipped, so the call can be repeated.
    std::optional<std::int64_t> offset;
    bool close = false;
};
BERTH_RECORD(WriteInput, process, data, offset, close)

struct Resize {
    std::string process;
    TerminalSize size;
};
BERTH_RECORD(Resize, process, size)

/// One for each of the VM's volumes, in their order.
struct Mount {
    std::string path;
    bool read_only = false;
    std::int64_t size_mib = 0;
    std::optional<std::string> owner;  ///< Of the top directory, if the volume is new.
};
BERTH_RECORD(Mount, path, read_only, size_mib, owner)

/// Where a build's VM mounts the drives that hold its steps' bind mounts and caches.
constexpr std::string_view step_drives = "/dev/.berth/drives/";

/// For one step of a build. It binds `source`, or else is a file with `content`, or else a tmpfs.
struct StepMount {
    std::string target;
    std::optional<std::string> source;
    std::optional<std::string> content;
    bool read_only = false;
    std::int64_t size = 0;

    // Of that file, or of a source that does not exist yet.
    std::uint32_t mode = 0;
    std::uint32_t uid = 0;
    std::uint32_t gid = 0;
};
BERTH_RECORD(StepMount, target, source, content, read_only, size, mode, uid, gid)

struct RunningProgram {
    Bytes path;
    Bytes arguments;  ///< Their start, with NUL between them.
};
BERTH_RECORD(RunningProgram, path, arguments)

struct Status {
    std::int64_t workload_cpu_micros = 0;
};
BERTH_RECORD(Status, workload_cpu_micros)

/// Asks for the blocks that a drive's filesystem has freed. If they would be fewer than `least` bytes, the reply comes
/// at once. Otherwise the guest freezes the filesystem and streams them, as pairs of 64-bit offsets and sizes in rising
/// order, and then an event. It stays frozen until the host closes the stream, or for `trim_lease`.
struct Trim {
    std::int64_t drive = 0;      ///< 0 is the root, and the volumes follow.
    std::int64_t allocated = 0;  ///< The bytes that the drive takes on the host.
    std::int64_t least = 0;      ///< With 0, the guest only notes that the host has just freed all that it could.
};
BERTH_RECORD(Trim, drive, allocated, least)

constexpr auto trim_lease = 45s;

/// Smaller holes would cost the host's filesystem more than they save.
constexpr std::uint64_t least_trimmed_extent = 65'536;

/// The lifecycle makes those before `attach`, and clients cause the rest.
///
/// `drop_cache` has the guest write and forget the files that it has read or written, if that frees much.
/// `connect` takes a port. It streams an event once connected, bytes both ways, and a second event at their end.
/// `zeros` streams that many, or with 0 discards its input. `usage` replies with UsageSamples.
/// `programs` replies with a RunningProgram for each of the first processes.
/// A process may also be named `pid:NUMBER` or `tag:TEXT`.
/// `start_apps` takes Apps, `list_apps` replies with their AppStatuses, and `app_log` takes a name and replies with
/// Bytes. `mount_for_step` takes StepMounts, which replace those of the last such call. `prepare_build` uncovers the
/// disk's own /run, and restores the gateway's certificate. The calls from `stat` on are described in
/// file_messages.hpp.
BERTH_ENUM(Call, freeze, status, sync, shutdown, trim, drop_cache, attach, list_processes, get_process, send_signal,
           write_input, resize, connect, mount, prepare_build, mount_for_step, has_init, start_init, start_apps,
           list_apps, app_log, usage, zeros, programs, stat, list, read, write, make_directory, remove, rename, watch,
           pack, unpack, monitor, stop_monitor, changes, change, add_watcher, poll_watcher, remove_watcher)

/// Whether the agent itself may write to a disk for it. It would then wait for a trim, which needs the agent to end.
constexpr bool has_agent_write(Call call) {
    return call == Call::mount || call == Call::prepare_build || call == Call::mount_for_step ||
           call == Call::start_init || call == Call::start_apps;
}

struct Request {
    Call call = Call::status;
    json::value arguments;
};
BERTH_RECORD(Request, call, arguments)

struct Reply {
    json::value result;
    std::optional<Failure> failure;
};
BERTH_RECORD(Reply, result, failure)

}  // namespace berth::channel
