#include "control/fleet.hpp"

namespace berth::control {

bool will_pass(const Error& error) {
    const std::string reason = error.detail("reason");
    return store::is_outage(error) || reason == "node_unreachable" || reason == "node_lost" ||
           reason == "stale_epoch" || reason == "node_full" || error.detail("cause") == "node_unreachable";
}

bool names_runtime(std::string_view asked, std::string_view runtime) {
    return (asked == "fc" ? "firecracker" : asked) == runtime;
}

}  // namespace berth::control
