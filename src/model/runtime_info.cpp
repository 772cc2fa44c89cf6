#include "model/runtime_info.hpp"

#include <algorithm>

namespace berth {
namespace {

/// `7.2` of `7.2.22`.
std::string series(const std::string& version) { return version.substr(0, version.find('.', version.find('.') + 1)); }

}  // namespace

std::optional<std::string> incompatibility(const RuntimeInfo& saved, const RuntimeInfo& here) {
    if (saved.name != here.name || series(saved.version) != series(here.version)) {
        return "it was saved by " + saved.name + " " + saved.version + ", and this node has " + here.name + " " +
               here.version;
    }
    if (saved.accelerator != here.accelerator) {
        return "its accelerator was " + saved.accelerator + ", and this node's is " + here.accelerator;
    }
    if (saved.devices != here.devices) {
        return "it has device set " + std::to_string(saved.devices) + ", and this server has " +
               std::to_string(here.devices);
    }
    std::vector<std::string> missing = saved.cpu_features;
    std::erase_if(missing,
                  [&](const std::string& feature) { return std::ranges::count(here.cpu_features, feature) != 0; });
    if (!missing.empty()) return "this CPU lacks " + join(missing, ", ");
    return std::nullopt;
}

}  // namespace berth
