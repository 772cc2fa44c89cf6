// How fast a bare VM moves bytes that nothing has to read or to keep.
#pragma once

#include "cli/bench/floor.hpp"

namespace berth::cli::benchmark {

/// The milliseconds that each way takes, out of the guest and into it.
struct RawTimes {
    double channel_out = 0;
    double channel_in = 0;
    double tcp_out = 0;
    double tcp_in = 0;
};

RawTimes time_raw_transfers(const Floor& floor, std::int64_t bytes);

}  // namespace berth::cli::benchmark
