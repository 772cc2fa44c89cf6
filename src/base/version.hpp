#pragma once

namespace berth {

constexpr const char* version = "0.2.0";

}  // namespace berth
