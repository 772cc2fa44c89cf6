#include "model/runtime_info.hpp"

#include <algorithm>

namespace berth {
namespace {

/// `7.2` of `7.2.22`.
std::string series(const std::string& version) { return version.substr(0, version.find('.', version.find('.') + 1)); }

/// Only AMD's CPUs have SSE4a, which tells the vendor where none is recorded.
std::string vendor_of(const RuntimeInfo& info) {
    if (!info.cpu_vendor.empty() || info.cpu_features.empty()) return info.cpu_vendor;
    return std::ranges::count(info.cpu_features, "sse4a") != 0 ? "AuthenticAMD" : "GenuineIntel";
}

bool has_version_of(const RuntimeInfo& saved, const RuntimeInfo& here) {
    return saved.name == here.name &&
           (saved.needs_same_version || here.needs_same_version ? saved.version == here.version
                                                                : series(saved.version) == series(here.version));
}

}  // namespace

std::optional<std::string> incompatibility(const RuntimeInfo& saved, const RuntimeInfo& here) {
    if (!has_version_of(saved, here)) {
        return "it was saved by " + saved.name + " " + saved.version + ", and this node has " + here.name + " " +
               here.version +
               (saved.name == here.name && here.needs_same_version
                    ? "; to have both, run `berth runtime install " + saved.name + " --release " + saved.version +
                          "` and restart the server"
                    : "");
    }
    if (saved.accelerator != here.accelerator) {
        return "its accelerator was " + saved.accelerator + ", and this node's is " + here.accelerator;
    }
    if (saved.devices > here.devices) {
        return "it has device set " + std::to_string(saved.devices) + ", and this server has " +
               std::to_string(here.devices);
    }
    if (!vendor_of(here).empty() && !vendor_of(saved).empty() && vendor_of(saved) != vendor_of(here))
        return "its CPU was " + vendor_of(saved) + ", and this one is " + vendor_of(here);
    std::vector<std::string> missing = saved.cpu_features;
    std::erase_if(missing, [&](const std::string& feature) {
        return is_synthetic_flag(feature) || std::ranges::count(here.cpu_features, feature) != 0;
    });
    if (!missing.empty()) return "this CPU lacks " + join(missing, ", ");
    return std::nullopt;
}

const RuntimeInfo& best_for(const RuntimeInfo& saved, const std::vector<RuntimeInfo>& runtimes) {
    return *std::ranges::min_element(runtimes, {}, [&](const RuntimeInfo& here) {
        return std::tuple(incompatibility(saved, here).has_value(), !has_version_of(saved, here),
                          saved.name != here.name);
    });
}

RuntimeInfo carried_over(const RuntimeInfo& saved, RuntimeInfo here) {
    here.devices = saved.devices;
    here.cpu_features = saved.cpu_features;
    here.cpu_baseline = saved.cpu_baseline;
    return here;
}

}  // namespace berth
