// The server's log, on standard error. An entry is always one printable line, whatever it quotes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth::log {

/// Empty values are left out.
using Fields = std::vector<std::pair<const char*, std::string>>;

/// Call it before any thread starts. `level` is the least that is written: debug, info, warning or error.
void configure(const std::string& level, bool as_json);

bool wants_debug();

void debug(std::string_view message, const Fields& fields = {});
void info(std::string_view message, const Fields& fields = {});
void warn(std::string_view message, const Fields& fields = {});
void error(std::string_view message, const Fields& fields = {});

}  // namespace berth::log
