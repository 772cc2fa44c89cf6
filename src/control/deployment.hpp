// One control plane, and the way in which it comes to have workers.
#pragma once

#include "control/control_plane.hpp"

namespace berth::control {

class Deployment {
public:
    virtual ~Deployment() = default;

    ControlPlane& control() { return control_; }

    /// Before any request.
    virtual Task<> open(AdminKeySource admin_key) = 0;

    /// Returns once operations run.
    virtual Task<> start() = 0;

    /// Ends every stream and task. Returns the VMs of this process that are to run on.
    virtual Task<std::set<VmId>> stop(Deadline deadline) = 0;

protected:
    Deployment(const Executor& executor, store::Database& database, Capabilities capabilities, Options options)
        : control_(executor, database, capabilities, std::move(options)) {}

private:
    ControlPlane control_;
};

}  // namespace berth::control
