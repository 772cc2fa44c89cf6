// This process's environment.
#pragma once

#include <cstdlib>
#include <string>

namespace berth {

/// Empty if it is not set.
inline std::string environment_variable(const std::string& name) {
    const char* value = ::secure_getenv(name.c_str());
    return value != nullptr ? value : "";
}

}  // namespace berth
