// Keeps the object store in step with the rows: it removes what none names, and uploads what only a worker has.
#pragma once

#include "control/storage/snapshot_repository.hpp"

namespace berth::control {

class Sweeper {
public:
    Sweeper(Context& context, Claims& claims, Fleet& fleet, SnapshotRepository& repository, Millis interval)
        : context_(context), claims_(claims), fleet_(fleet), repository_(repository), interval_(interval) {}

    void start();

private:
    Task<> keep_sweeping();
    Task<> sweep_all();
    Task<> sweep(std::string org);
    Task<std::set<SnapshotId>> list(std::string org);
    Task<> back_up(WorkerRef holder, std::string org, const std::set<SnapshotId>& needed, std::set<SnapshotId> listed);
    Task<bool> collect_among_peers(std::string org, std::vector<SnapshotId> unwanted, std::set<SnapshotId> settled);

    Context& context_;
    Claims& claims_;
    Fleet& fleet_;
    SnapshotRepository& repository_;
    Millis interval_;
    Threads sweeping_{1};
};

}  // namespace berth::control
