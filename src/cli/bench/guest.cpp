// Work in a running sandbox: commands, files and output.
#include <fmt/format.h>

#include "cli/bench/raw_rates.hpp"
#include "cli/bench/rig.hpp"

namespace berth::cli::benchmark {
namespace {

constexpr std::int64_t transfer_size = 64 * mib;
constexpr int spawns_per_round = 5;

/// Prints the microseconds of each of ARGV[1] spawns, after one that is not timed.
constexpr const char* spawner = R"(
import os, shutil, sys, time
shell, variables, times = shutil.which("sh"), dict(os.environ), []
for _ in range(int(sys.argv[1]) + 1):
    start = time.perf_counter_ns()
    os.waitpid(os.posix_spawn(shell, ["sh", "-c", "true"], variables), 0)
    times.append((time.perf_counter_ns() - start) // 1000)
print(*times[1:], end="")
)";

void measure_commands(Rig& rig, const std::string& sandbox) {
    for (std::int64_t round = 0; round < rig.options.rounds; ++round) {
        ScratchServer::check_interruption();
        const std::string times = rig.execute(sandbox, {"python3", "-c", spawner, std::to_string(spawns_per_round)});
        for (const std::string& micros : split(times, ' '))
            rig.results.add("spawn in the guest", static_cast<double>(parse_integer(micros).value_or(0)) / 1000);
        for (int i = 0; i <= spawns_per_round; ++i) {
            const Clock::time_point start = Clock::now();
            rig.execute(sandbox, {"sh", "-c", "true"});
            if (i != 0) rig.results.add("command", millis_since(start));
        }
    }
    rig.results.at_most("command / spawn in the guest",
                        {rig.results.median("command"), rig.results.median("spawn in the guest"), "ms"}, {1.15, 1.3});
}

/// The reply has to have at least `least` bytes, which are thrown away.
double time_request(Rig& rig, http::ClientRequest request, std::int64_t least) {
    request.url.insert(0, rig.api().endpoint().url);
    request.headers.emplace_back("Authorization", "Bearer " + rig.api().endpoint().key);
    request.on_data = [&](std::string_view bytes) { least -= std::ssize(bytes); };
    const Clock::time_point start = Clock::now();
    const http::Response response = http::Client().send(request);
    if (response.status >= 300 || least > 0) throw Error(Code::internal, "a transfer failed: " + quote(response.body));
    return millis_since(start);
}

void sample_transfers(Rig& rig, const std::string& sandbox, const std::function<void(std::string, double)>& keep) {
    // In memory, since it is not the disk that is compared with the channel.
    const std::string file = sandbox + "/files?path=/dev/shm/data";
    std::size_t left = transfer_size;
    http::ClientRequest upload{"PUT", file, {{"Content-Type", "application/octet-stream"}}};
    upload.read_body = [&](std::span<char> buffer) {
        std::ranges::fill(buffer, 'x');
        return std::min(buffer.size(), std::exchange(left, left - std::min(buffer.size(), left)));
    };
    keep("upload", time_request(rig, upload, 0));
    keep("download", time_request(rig, {"GET", file}, transfer_size));
    keep("output", time_request(rig,
                                {"POST",
                                 sandbox + "/commands",
                                 {{"Content-Type", "application/json"}, {"Accept", "text/event-stream"}},
                                 R"({"command": ["cat", "/dev/shm/data"]})"},
                                transfer_size / 3 * 4));
    rig.execute(sandbox, {"rm", "/dev/shm/data"});
}

void measure_transfers(Rig& rig, const std::string& sandbox) {
    const auto series = [](const std::string& way) { return fmt::format("{}, {} MiB", way, transfer_size / mib); };
    const auto keep = [&](const std::string& way, double millis) { rig.results.add(series(way), millis); };
    sample_transfers(rig, sandbox, [](const std::string&, double) {});
    for (std::int64_t round = 0; round < rig.options.rounds; round += 10) {
        Rig::settle();
        const RawTimes raw = time_raw_transfers(rig.floor(), transfer_size);
        keep("channel out", raw.channel_out);
        keep("channel in", raw.channel_in);
        keep("TCP out", raw.tcp_out);
        keep("TCP in", raw.tcp_in);
        sample_transfers(rig, sandbox, keep);
    }
    const auto rate = [&](const std::string& way) {
        return static_cast<double>(transfer_size) / mib * 1000 / rig.results.median(series(way));
    };
    for (const auto& [way, yardstick] : std::to_array<std::pair<std::string, std::string>>({{"download", "channel out"},
                                                                                            {"output", "channel out"},
                                                                                            {"upload", "channel in"},
                                                                                            {"channel out", "TCP out"},
                                                                                            {"channel in", "TCP in"}}))
        rig.results.at_least(fmt::format("{} / {}", way, yardstick), {rate(way), rate(yardstick), "MiB/s"},
                             {0.8, yardstick.starts_with("TCP") ? std::nullopt : std::optional(0.7)});
}

}  // namespace

void measure_guest(Rig& rig) {
    const std::string sandbox = rig.create();
    measure_commands(rig, sandbox);
    measure_transfers(rig, sandbox);
}

}  // namespace berth::cli::benchmark
