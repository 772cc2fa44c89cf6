// A replica's own lease. A single server's never ends.
#pragma once

#include "base/async/task.hpp"

namespace berth::cluster {

struct ReplicaLease {
    std::int64_t replica = 1;
    Deadline until = never;  ///< After this, other replicas may take its work over.
};

}  // namespace berth::cluster
