#pragma once

namespace berth {

constexpr const char* version = "0.1.0";

}  // namespace berth
