// The host's nftables table for an installation's gateways. It repeats the perimeter, so that it also holds for a
// gateway that a guest has taken over. It matches nothing but their group.
#pragma once

#include <sys/types.h>

#include <mutex>

#include "network/options.hpp"

namespace berth::network {

/// Its calls block.
class Firewall {
public:
    Firewall(const std::string& installation, const Options& options);

    /// Puts the table in place, unless this server has done so and it is still there.
    void install();

    /// If it was installed, and someone has flushed or changed it since, puts it back and returns true.
    bool repair();

    /// Once no gateway is left.
    void remove();

private:
    std::string listing() const;
    void write();

    std::string table_;
    gid_t group_;
    std::string rules_;
    std::mutex mutex_;
    std::string installed_;  ///< As nftables lists it.
};

}  // namespace berth::network
