// The host's nftables table for an installation's gateways. It repeats the perimeter, so that it also holds for a
// gateway that a guest has taken over. It matches nothing but their group.
#pragma once

#include <sys/types.h>

#include <atomic>

#include "network/options.hpp"

namespace berth::network {

/// Its calls block.
class Firewall {
public:
    Firewall(const std::string& installation, const Options& options);

    gid_t group() const { return group_; }

    /// Puts the table in place, unless this server has done so and it is still there.
    void install();

    /// Once no gateway is left.
    void remove() const;

private:
    std::string table_;
    gid_t group_;
    std::string rules_;
    std::atomic<bool> installed_ = false;
};

}  // namespace berth::network
