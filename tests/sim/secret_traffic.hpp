// The gateways of a seeded run, which use one secret with a rate limit.
#pragma once

#include "simulation.hpp"

namespace berth::sim {

class SecretTraffic {
public:
    explicit SecretTraffic(Simulation& simulation) : simulation_(simulation), world_(simulation.world) {}

    Task<> create_secret();

    /// Has running VMs ask for the secret until the world's time is `until`.
    Task<> work(Duration until);

    /// Each use that was served has been counted and audited, and no request more than once.
    void verify();

private:
    Task<> use(Daemon& daemon, EffectivePolicy effective, std::string path);

    Simulation& simulation_;
    World& world_;
    std::int64_t requests_ = 0;
    std::set<std::string> served_;  ///< By path.
};

}  // namespace berth::sim
