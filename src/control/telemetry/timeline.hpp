// Where an operation's time went.
#pragma once

#include <vector>

#include "base/scope_exit.hpp"
#include "base/time.hpp"

namespace berth::control {

struct Span {
    std::string_view phase;  ///< A literal, since it becomes a metric's label.
    Timestamp start = 0;
    Timestamp end = 0;
};

struct Timeline {
    const TimeSource& clock;
    std::vector<Span> spans;

    /// The phase lasts until the result goes away.
    ScopeExit time(std::string_view phase) {
        spans.push_back({phase, clock.now()});
        return ScopeExit([this, index = spans.size() - 1] { spans[index].end = clock.now(); });
    }
};

}  // namespace berth::control
