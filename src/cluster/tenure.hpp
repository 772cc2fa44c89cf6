// A replica's own lease.
#pragma once

#include "base/time.hpp"

namespace berth::cluster {

struct Tenure {
    std::int64_t replica = 0;
    Deadline until;  ///< After this, others may take its work over.
};

}  // namespace berth::cluster
