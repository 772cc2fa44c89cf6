// The version of a stored JSON file.
#pragma once

#include "base/record.hpp"

namespace berth {

/// Check this before decoding, or a newer file with other fields would be called damaged. Zero if there is none.
inline int format_version(std::string_view text) {
    try {
        const json::value file = parse_json(text);
        const json::value* format = file.is_object() ? file.get_object().if_contains("format") : nullptr;
        return format == nullptr ? 0 : from_json<int>(*format);
    } catch (const Error&) {
        return 0;
    }
}

}  // namespace berth
