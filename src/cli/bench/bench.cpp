// `berth bench`. Every figure is taken through the public API, and floor samples are spread among the others, so that
// both see the same machine.
#include <linux/btrfs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <set>
#include <thread>

#include "base/scope_exit.hpp"
#include "cli/api_client.hpp"
#include "cli/bench/floor.hpp"
#include "cli/bench/results.hpp"
#include "cli/commands.hpp"
#include "cli/data_dir.hpp"
#include "cli/output.hpp"
#include "storage/pool.hpp"

namespace berth::cli {
namespace {

constexpr const char* pools_path = "/admin/api/v1/warm-pools";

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

class Bench {
public:
    Bench(const Config& config, std::int64_t rounds)
        : client_(Endpoint::of(config)),
          floor_(config),
          pool_(storage::Pool::root_in(config.data_dir)),
          rounds_(rounds) {}

    void run(const std::string& suite) {
        const json::value pools = client_.call("GET", pools_path);
        for (const json::value& pool : pools.as_array()) {
            if (pool.at("enabled") == true && pool.at("target_ready_slots") != 0) {
                throw Error(Code::failed_precondition,
                            "a warm pool would distort the figures: disable it, or use another --data-dir");
            }
        }
        if (suite != "state") measure_create();
        if (suite != "create") measure_state();
    }

    void print(bool as_json) const { results_.print(accelerator_, as_json); }

    /// Deletes what the benchmark made, if it still can.
    void clean_up() noexcept {
        try {
            while (!made_.empty()) remove(std::string(*made_.begin()));
            if (!warm_pool_.empty()) client_.call("DELETE", std::exchange(warm_pool_, {}));
        } catch (const std::exception& error) {
            note(std::string("cannot clean up: ") + error.what());
        }
    }

private:
    /// The pause lets the last step's aftermath, such as freeing a VM's memory, end first.
    json::object timed(const std::string& series, const std::string& path, const json::value& body = nullptr) {
        std::this_thread::sleep_for(100ms);
        const Clock::time_point start = Clock::now();
        json::object accepted = client_.perform("POST", path, body);
        if (!series.empty()) results_.add(series, millis_since(start));
        return accepted;
    }

    void sample_floor(const std::string& series) {
        std::this_thread::sleep_for(100ms);
        results_.add(series, floor_.measure());
    }

    std::string track(const std::string& collection, const json::value& id) {
        return *made_.insert(collection + cell(id)).first;
    }

    std::string create(const std::string& series = "", std::int64_t memory_mib = 512) {
        const json::object body{{"resources", json::object{{"memory_mib", memory_mib}}},
                                {"idle_timeout", "1h"},
                                {"idle_action", "delete"},
                                {"snapshot_schedule", json::object{{"enabled", false}}}};
        const json::object accepted = timed(series, "/v1/sandboxes", body);
        std::string path = track("/v1/sandboxes/", accepted.at("sandbox_id"));
        if (accepted.at("operation").at_pointer("/result/controller_response/pooled") != !warm_pool_.empty()) {
            throw Error(Code::internal, "a create did not take the path that was being measured");
        }
        if (accelerator_.empty()) accelerator_ = cell(client_.call("GET", path).at("accelerator"));
        return path;
    }

    void remove(const std::string& path) {
        made_.erase(path);
        client_.call("DELETE", path, nullptr, {{"Prefer", "wait=120"}});
    }

    void execute(const std::string& sandbox, const std::vector<std::string>& argv) {
        const json::value result = client_.call("POST", sandbox + "/exec", json::object{{"command", to_json(argv)}});
        if (result.at("exit_code") != 0)
            throw Error(Code::internal,
                        "a command failed: " + from_base64(cell(result.at("stderr_base64"))).value_or(""));
    }

    std::string create_dirtier(std::int64_t memory_mib, int old_mib) {
        std::string sandbox = create("", memory_mib);
        execute(sandbox, {"python3", "-c", dirtier, std::to_string(old_mib)});
        dirty(sandbox);
        return sandbox;
    }

    void dirty(const std::string& sandbox) {
        execute(sandbox, {"sh", "-c", ": >/dev/shm/ask; read x </dev/shm/done; true"});
    }

    /// Returns the snapshot's path.
    std::string checkpoint(const std::string& sandbox, const std::string& series = "") {
        const json::object accepted = timed(series, sandbox + ":checkpoint");
        const auto pause =
            from_json<std::int64_t>(accepted.at("operation").at_pointer("/result/controller_response/pause_micros"));
        if (!series.empty()) results_.add(series + ", pause", static_cast<double>(pause) / 1000);
        return track("/v1/snapshots/", accepted.at("snapshot_id"));
    }

    std::vector<std::string> fork(const std::string& sandbox, std::int64_t count, const std::string& series = "") {
        const json::object accepted = timed(series, sandbox + ":fork", json::object{{"count", count}});
        std::vector<std::string> children;
        for (const json::value& id : accepted.at("operation").at_pointer("/result/sandbox_ids").as_array())
            children.push_back(track("/v1/sandboxes/", id));
        return children;
    }

    /// What the pool's filesystem holds, metadata included, once all that is pending has been done.
    double used_mib() const {
        const Fd root = open_file(pool_, O_RDONLY);
        for (int i = 0; i < 3; ++i) {
            ::syncfs(root.get());
            ::ioctl(root.get(), BTRFS_IOC_SYNC, nullptr);
            std::this_thread::sleep_for(300ms);
        }
        const std::filesystem::space_info space = std::filesystem::space(pool_);
        return static_cast<double>(space.capacity - space.free) / mib;
    }

    void against_floor(const std::string& series, const std::string& floor, double limit) {
        results_.judge(series + " / floor", results_.median(series), results_.median(floor), "ms", limit);
    }

    void measure_create() {
        note("measuring create");
        floor_.measure();
        remove(create());
        for (std::int64_t round = 0; round < rounds_; ++round) {
            sample_floor("floor");
            remove(create("create"));
        }
        against_floor("create", "floor", 1.3);
    }

    void measure_state() {
        for (const auto step :
             {&Bench::measure_pool, &Bench::measure_lifecycle, &Bench::measure_old_guest, &Bench::measure_fork_space}) {
            (this->*step)();
            clean_up();
        }
    }

    void measure_pool() {
        note("measuring create from a pool");
        const auto fill = [&] {
            return client_.call("PUT", pools_path, json::object{{"template_name", "base"}, {"target_ready_slots", 1}});
        };
        warm_pool_ = std::string(pools_path) + "/" + cell(fill().at("id"));
        for (std::int64_t round = 0; round < rounds_; ++round) {
            for (const Deadline deadline = after(60s); fill().at("ready_slots") == 0 && Clock::now() < deadline;)
                std::this_thread::sleep_for(50ms);
            sample_floor("floor beside the pool");
            remove(create("create from a pool"));
        }
        against_floor("create from a pool", "floor beside the pool", 0.15);
    }

    void measure_lifecycle() {
        note("measuring checkpoint, fork and wake");
        const std::string floor = "floor beside the lifecycle";
        const std::string small = create_dirtier(512, 0);
        const std::string large = create_dirtier(4096, 0);
        const std::string forked = create_dirtier(512, 0);
        const std::string sleeper = create_dirtier(512, 0);
        for (std::int64_t round = 0; round < rounds_; ++round) {
            sample_floor(floor);
            for (const std::string& sandbox : {small, large, forked, sleeper}) dirty(sandbox);
            remove(checkpoint(small, "checkpoint"));
            remove(checkpoint(large, "checkpoint at 4 GiB"));
            remove(fork(forked, 1, "fork").at(0));
            timed("suspend", sleeper + ":suspend");
            timed("wake", sleeper + ":wake");
        }
        against_floor("wake", floor, 1.5);
        against_floor("checkpoint, pause", floor, 0.75);
        against_floor("fork", floor, 2.5);
        results_.judge("checkpoint, 4 GiB / 512 MiB", results_.median("checkpoint at 4 GiB"),
                       results_.median("checkpoint"), "ms", 2);
    }

    void measure_old_guest() {
        note("measuring the 50th checkpoint of a guest that once dirtied 300 MiB");
        const std::string sandbox = create_dirtier(512, 300);
        double before = 0;
        for (int number = 1; number <= 50; ++number) {
            if (number == 50) before = used_mib();
            dirty(sandbox);
            checkpoint(sandbox, number == 1 ? "" : "checkpoint after 300 MiB");
        }
        results_.judge("50th checkpoint, new space / changed", used_mib() - before, 8, "MiB", 2);
    }

    void measure_fork_space() {
        note("measuring the space of ten forks");
        const std::string parent = create();
        // Past the guest's page cache, or this would measure its memory, which a fork stores once for all children.
        execute(parent, {"sh", "-c", "yes | dd of=data bs=1M count=512 iflag=fullblock oflag=direct conv=fsync"});
        struct stat disk{};
        double largest = 0;
        for (const std::string& vm : list_directory(pool_ / "vms")) {
            if (::stat((pool_ / "vms" / vm / "disk").c_str(), &disk) == 0)
                largest = std::max(largest, static_cast<double>(disk.st_blocks) * 512 / mib);
        }
        const double before = used_mib();
        fork(parent, 10);
        results_.judge("ten forks, new space / parent's disk use", used_mib() - before, largest, "MiB", 0.05);
    }

    ApiClient client_;
    Floor floor_;
    Path pool_;
    std::int64_t rounds_;
    BenchResults results_;
    std::string accelerator_;
    std::set<std::string> made_;
    std::string warm_pool_;
};

}  // namespace

int bench(const Invocation& call, const std::string& suite, std::int64_t rounds) {
    const Config& config = call.config;
    if (!config.url.empty() && DataDir{config.data_dir}.running_server().value_or(ServerRecord()).url != config.url) {
        throw Error(Code::invalid_request,
                    "the floor needs the server's files: run bench on its host, with its --data-dir");
    }
    Bench benchmark(config, rounds);
    const ScopeExit clean_up([&] { benchmark.clean_up(); });
    benchmark.run(suite);
    benchmark.print(call.json);
    return 0;
}

}  // namespace berth::cli
