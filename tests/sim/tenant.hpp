// A client of a seeded run. It uses sandboxes at random, one request at a time, and knows what each may hold by now. So
// it notices any acknowledged write, snapshot or volume that is lost, and any request that takes effect twice.
#pragma once

#include "simulation.hpp"

namespace berth::sim {

class Tenant {
public:
    Tenant(Simulation& simulation, bool has_service, bool has_secret)
        : simulation_(simulation), world_(simulation.world), has_service_(has_service), has_secret_(has_secret) {}

    Task<> work(Duration until);

    /// Once the faults have ended: reads every sandbox that can run, and deletes all that it has.
    Task<> verify_and_clear();

    /// The sandboxes that it knows of.
    std::size_t count() const { return sandboxes_.size(); }

private:
    /// More than one number is possible after a request whose outcome is unknown.
    struct Possible {
        std::set<std::int64_t> disk{0};
        std::set<std::int64_t> memory{0};
        std::set<std::int64_t> volume{0};
    };

    struct Owned {
        Possible possible;
        bool has_volume = false;
        int losses = 0;  ///< Of memory, that `possible` has taken in.
        std::int64_t revision = 1;
    };

    struct Saved {
        SandboxId sandbox;
        SnapshotType type = SnapshotType::disk;
        Possible possible;
        bool has_volume = false;
    };

    Task<> take_a_step();
    Task<> create();
    Task<> use(SandboxId id, State state);
    Task<> write(SandboxId id);
    Task<> verify(SandboxId id);
    Task<> change_state(SandboxId id, std::vector<Action> actions);
    Task<> take_snapshot(SandboxId id);
    Task<> roll_back(SandboxId id);
    Task<> fork(SandboxId id);
    Task<> change_policy(SandboxId id);
    Task<> remove(SandboxId id);
    Task<> remove_snapshot(SnapshotId id);
    Task<> use_up(SandboxId id);
    SandboxSpec some_spec();
    int losses_of(const SandboxId& id) const;
    const Possible& possible_for(const SandboxId& id);

    Simulation& simulation_;
    World& world_;
    bool has_service_;
    bool has_secret_;
    std::map<SandboxId, Owned> sandboxes_;
    std::map<SnapshotId, Saved> snapshots_;
    VolumeId volume_;
    std::set<std::int64_t> volume_numbers_{0};
    std::int64_t last_number_ = 0;
};

constexpr const char* secret_name = "token";
constexpr const char* secret_host = "api.example.com";

}  // namespace berth::sim
