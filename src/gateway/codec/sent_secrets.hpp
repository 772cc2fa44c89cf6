// The secrets that each host has been sent, by this gateway or perhaps by another. Any later response of that host may
// echo them.
#pragma once

#include <map>

#include "gateway/codec/redaction.hpp"

namespace berth::gateway {

class SentSecrets {
public:
    void add(const std::string& host, const std::vector<std::string>& values);

    /// Null if it cannot have been sent any.
    std::shared_ptr<const Needles> needles_for(const std::string& host) const;

private:
    struct Entry {
        std::vector<std::string> values;
        std::shared_ptr<const Needles> needles;
    };

    std::map<std::string, Entry> hosts_;
    /// For all that found no room there. If a host could be pushed out, a guest would do so, and then fetch the echo.
    Entry other_hosts_;
};

}  // namespace berth::gateway
