// The benchmarks' yardstick: the same VMM restoring the same base snapshot by its plain procedure, with no server, no
// confinement, no durable write and no identity, until the guest answers.
#pragma once

#include "channel/link.hpp"
#include "network/namespace.hpp"
#include "server/config.hpp"
#include "vmm/runtime.hpp"

namespace berth::cli::benchmark {

struct BareVm {
    std::unique_ptr<vmm::Vm> vm;
    std::shared_ptr<channel::Link> link;
    network::Namespace space;
    double start_millis = 0;
};

class Floor {
public:
    /// Uses the base snapshot of the default shape, which a ready server on `data_dir` has.
    Floor(server::Config config, Path data_dir);

    /// One sample, in milliseconds.
    double measure() const;

    /// Starts `count` VMs, one after the other, and ends them after `use`.
    using Use = std::function<Task<>(Executor, std::vector<BareVm>&)>;
    void with_vms(std::int64_t count, const Use& use) const;

private:
    Task<> run(Executor executor, std::int64_t count, Use use) const;

    server::Config config_;
    Path data_dir_;
    Path snapshot_;
};

}  // namespace berth::cli::benchmark
