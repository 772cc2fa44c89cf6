// What the benchmarks share: a server of their own, the floor, and the results.
#pragma once

#include "cli/bench/floor.hpp"
#include "cli/bench/results.hpp"
#include "cli/client/scratch_server.hpp"
#include "cli/commands/commands.hpp"

namespace berth::cli::benchmark {

/// Sandboxes and snapshots are named by their paths. A time with an empty `series` is not kept.
class Rig {
public:
    Rig(const server::Config& config, BenchOptions chosen);

    /// Starts the server anew.
    void restart(std::int64_t standby_vmms);

    /// Lets the last step's aftermath end, such as freeing a VM's memory and starting the next VMM ahead.
    static void settle();

    void sample_floor(const std::string& series);
    json::object timed(const std::string& series, const std::string& path, const json::value& body = nullptr);
    void against_floor(const std::string& series, const std::string& floor, Target limit, double count = 1);

    static json::object create_request(std::int64_t memory_mib = 512);
    std::string create(const std::string& series = "", std::int64_t memory_mib = 512);
    std::vector<std::string> fork(const std::string& sandbox, std::int64_t count, const std::string& series = "");

    /// Returns the output, and throws if the command fails.
    std::string execute(const std::string& sandbox, const std::vector<std::string>& argv);

    void remove(const std::string& path);

    /// Every sandbox and snapshot.
    void remove_all();

    ApiClient& api() { return server.api(); }
    const Floor& floor() const { return *floor_; }
    Path pool() const;

    const BenchOptions options;
    ScratchServer server;
    Results results;

private:
    /// The milliseconds that all operations so far have spent in each.
    std::map<std::string, double> phase_totals();

    std::unique_ptr<Floor> floor_;
};

// The suites.
void measure_create(Rig& rig);
void measure_pool(Rig& rig);
void measure_state(Rig& rig);
void measure_guest(Rig& rig);
void measure_memory(Rig& rig);
void measure_crowd(Rig& rig);

}  // namespace berth::cli::benchmark
