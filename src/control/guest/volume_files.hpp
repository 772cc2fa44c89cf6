// Calls on the files of a volume. The host never mounts one, so a sandbox serves them: the one that has the volume, or
// else one that is started for it and goes once it is idle.
#pragma once

#include "control/guest/guest_access.hpp"
#include "control/lifecycle/sandboxes.hpp"
#include "control/lifecycle/volumes.hpp"

namespace berth::control {

class VolumeFiles {
public:
    VolumeFiles(Context& context, Claims& claims, Volumes& volumes, Sandboxes& sandboxes, GuestAccess& access,
                ActivityLog& activity_log)
        : context_(context),
          claims_(claims),
          volumes_(volumes),
          sandboxes_(sandboxes),
          access_(access),
          activity_(activity_log) {}

    /// For a request that has shown the volume's token.
    Task<Caller> owner_of(VolumeId id);

    /// The call's paths start at the volume's top, and no link leads out of it.
    Task<channel::Conduit> open(Caller caller, VolumeId id, channel::Call which, channel::FileCall call);

private:
    Task<Sandbox> holder_of(Caller caller, VolumeId id);
    Task<ScopeExit> hold(VolumeId id, SandboxId holder);

    Context& context_;
    Claims& claims_;
    Volumes& volumes_;
    Sandboxes& sandboxes_;
    GuestAccess& access_;
    ActivityLog& activity_;
    Semaphore choosing_{1};
};

}  // namespace berth::control
