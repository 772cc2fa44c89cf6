// Checkpoints, forks and wakes: their times, and the space that they take.
#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <thread>

#include "cli/bench/rig.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli::benchmark {
namespace {

/// Keeps ARGV[1] MiB dirty once, and rewrites another 8 MiB whenever it is asked through the FIFOs.
constexpr const char* dirtier = R"(
import mmap, os, sys
def fill(area):
    word = os.urandom(8)
    for page in range(0, len(area), 4096):
        area[page:page + 16] = word + page.to_bytes(8, "little")
old, hot = (mmap.mmap(-1, max(size << 20, 4096), mmap.MAP_PRIVATE) for size in (int(sys.argv[1]), 8))
fill(old)
os.mkfifo("/dev/shm/ask")
os.mkfifo("/dev/shm/done")
if os.fork() == 0:
    while True:
        open("/dev/shm/ask").read()
        fill(hot)
        open("/dev/shm/done", "w").close()
)";

void dirty(Rig& rig, const std::string& sandbox) {
    rig.execute(sandbox, {"sh", "-c", ": >/dev/shm/ask; read x </dev/shm/done; true"});
}

std::string create_dirtier(Rig& rig, std::int64_t memory_mib, int old_mib) {
    std::string sandbox = rig.create("", memory_mib);
    rig.execute(sandbox, {"python3", "-c", dirtier, std::to_string(old_mib)});
    dirty(rig, sandbox);
    return sandbox;
}

/// Returns the snapshot's path.
std::string checkpoint(Rig& rig, const std::string& sandbox, const std::string& series = "") {
    const json::object accepted = rig.timed(series, sandbox + ":checkpoint");
    const auto pause =
        from_json<std::int64_t>(accepted.at("operation").at_pointer("/result/controller_response/pause_micros"));
    if (!series.empty()) rig.results.add(series + ", pause", static_cast<double>(pause) / 1000);
    return "/v1/snapshots/" + cell(accepted.at("snapshot_id"));
}

/// What the pool's filesystem holds, metadata included, once all that is pending has been done.
double used_mib(const Path& pool) {
    const Fd root = open_file(pool, O_RDONLY);
    for (int i = 0; i < 3; ++i) {
        ::syncfs(root.get());
        ::ioctl(root.get(), BTRFS_IOC_SYNC, nullptr);
        std::this_thread::sleep_for(300ms);
    }
    const std::filesystem::space_info space = std::filesystem::space(pool);
    return static_cast<double>(space.capacity - space.free) / mib;
}

void measure_lifecycle(Rig& rig) {
    const std::string floor = "floor beside the lifecycle";
    const std::string large = create_dirtier(rig, 4096, 0);
    const std::string small = create_dirtier(rig, 512, 0);
    const std::string forked = create_dirtier(rig, 512, 0);
    const std::string sleeper = create_dirtier(rig, 512, 0);
    for (std::int64_t round = 0; round < rig.options.rounds; ++round) {
        rig.sample_floor(floor);
        for (const std::string& sandbox : {small, large, forked, sleeper}) dirty(rig, sandbox);
        rig.remove(checkpoint(rig, small, "checkpoint"));
        rig.remove(checkpoint(rig, large, "checkpoint at 4 GiB"));
        rig.remove(rig.fork(forked, 1, "fork").at(0));
        rig.timed("suspend", sleeper + ":suspend");
        rig.timed("wake", sleeper + ":wake");
        if (round % 10 != 0) continue;
        dirty(rig, forked);
        for (const std::string& child : rig.fork(forked, 20, "20 forks")) rig.remove(child);
    }
    Results& results = rig.results;
    rig.against_floor("wake", floor, {1.2, 1});
    rig.against_floor("checkpoint, pause", floor, {0.5, 0.75});
    rig.against_floor("checkpoint at 4 GiB, pause", floor, {std::nullopt, 1.25});
    rig.against_floor("checkpoint", floor, {std::nullopt, 2.5});
    rig.against_floor("suspend", floor, {std::nullopt, 3});
    rig.against_floor("fork", floor, {2, 3});
    rig.against_floor("20 forks", floor, {1, 0.8}, 20);
    results.at_most("checkpoint, 4 GiB / 512 MiB",
                    {results.median("checkpoint at 4 GiB"), results.median("checkpoint"), "ms"}, {2});
}

/// Where a snapshot cannot change its VM's last memory file in place, since something else is using that.
void measure_shared_memory(Rig& rig) {
    const std::string floor = "floor beside shared memory";
    const std::string parent = create_dirtier(rig, 512, 0);
    std::string child = rig.fork(parent, 1).at(0);
    for (std::int64_t round = 0; round < rig.options.rounds; round += 2) {
        rig.sample_floor(floor);
        dirty(rig, parent);
        rig.remove(std::exchange(child, rig.fork(parent, 1, "fork beside the last child").at(0)));
        const std::string sleeper = create_dirtier(rig, 512, 0);
        rig.timed("first suspend", sleeper + ":suspend");
        rig.timed("first wake", sleeper + ":wake");
        rig.remove(sleeper);
    }
    for (const char* series : {"fork beside the last child", "first suspend", "first wake"})
        rig.against_floor(series, floor, {});
}

void measure_old_guest(Rig& rig) {
    const std::string sandbox = create_dirtier(rig, 512, 300);
    double before = 0;
    for (int number = 1; number <= 50; ++number) {
        if (number == 50) before = used_mib(rig.pool());
        dirty(rig, sandbox);
        checkpoint(rig, sandbox, number % 5 == 0 ? "checkpoint after 300 MiB" : "");
    }
    rig.results.at_most("50th checkpoint, new space / changed", {used_mib(rig.pool()) - before, 8, "MiB"}, {2, 2});
}

void measure_fork_space(Rig& rig) {
    const std::string parent = rig.create();
    // Past the guest's page cache, or this would measure its memory, which a fork stores once for all children.
    rig.execute(parent, {"sh", "-c", "yes | dd of=data bs=1M count=512 iflag=fullblock oflag=direct conv=fsync"});
    struct stat disk{};
    double largest = 0;
    for (const std::string& vm : list_directory(rig.pool() / "vms")) {
        if (::stat((rig.pool() / "vms" / vm / "disk").c_str(), &disk) == 0)
            largest = std::max(largest, static_cast<double>(disk.st_blocks) * 512 / mib);
    }
    const double before = used_mib(rig.pool());
    rig.fork(parent, 10);
    rig.results.at_most("ten forks, new space / parent's disk use", {used_mib(rig.pool()) - before, largest, "MiB"},
                        {0.05, 0.05});
}

}  // namespace

void measure_state(Rig& rig) {
    for (const auto step : {measure_lifecycle, measure_shared_memory, measure_old_guest, measure_fork_space}) {
        step(rig);
        rig.remove_all();
    }
}

}  // namespace berth::cli::benchmark
