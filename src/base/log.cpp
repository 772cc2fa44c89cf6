#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/text.hpp"

namespace berth::log {
namespace {

void write(spdlog::level::level_enum level, std::string_view message) {
    static spdlog::logger logger = [] {
        spdlog::logger made("berth", std::make_shared<spdlog::sinks::stderr_sink_mt>());
        made.set_pattern("%Y-%m-%dT%T.%eZ %l %v", spdlog::pattern_time_type::utc);
        return made;
    }();
    const std::string line = printable(message, 4000);
    logger.log(level, spdlog::string_view_t(line));
}

}  // namespace

void info(std::string_view message) { write(spdlog::level::info, message); }
void warn(std::string_view message) { write(spdlog::level::warn, message); }
void error(std::string_view message) { write(spdlog::level::err, message); }

}  // namespace berth::log
