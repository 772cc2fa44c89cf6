// The server's log, on standard error. A message is always one printable line, whatever it quotes.
#pragma once

#include <string_view>

namespace berth::log {

void info(std::string_view message);
void warn(std::string_view message);
void error(std::string_view message);

}  // namespace berth::log
