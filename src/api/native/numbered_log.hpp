// Serves a log whose entries have a rising `sequence`: as pages, newest first, or as a stream that can be resumed.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

struct NumberedLog {
    /// With `after`, the oldest come first, and otherwise the newest.
    struct Window {
        std::optional<std::int64_t> after;
        std::optional<std::int64_t> before;
        std::int64_t limit = 1000;
        bool unfiltered = false;  ///< Whatever the request's filters.
    };

    std::function<Task<json::array>(Window)> read;
    std::string topic;        ///< What a new entry is announced as.
    const char* name_member;  ///< The one that names an entry's event.
    bool follows_from_start = false;
};

Task<> serve_log(Call& call, NumberedLog source);

}  // namespace berth::api
