// Free page reporting, through the VM's balloon if it has one.
#pragma once

#include <cstdint>

namespace berth::guest {

/// A kernel takes many seconds to report all the memory that it has never touched, and every copy of a base snapshot
/// would finish that work for nothing. So the driver is loaded only once there may be something to give back.
class Balloon {
public:
    Balloon();

    /// It does not wait for the driver.
    void load_if_needed();

private:
    int tries_left_;
    std::int64_t pages_at_boot_;
};

}  // namespace berth::guest
