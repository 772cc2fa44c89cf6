#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include "base/record.hpp"
#include "base/text.hpp"

namespace berth::log {
namespace {

struct Output {
    spdlog::logger logger{"berth", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
    bool as_json = false;

    Output() { logger.set_pattern("%Y-%m-%dT%T.%eZ %l %v", spdlog::pattern_time_type::utc); }
};

Output& output() {
    static Output only;
    return only;
}

void write(spdlog::level::level_enum level, std::string_view message, const Fields& fields) {
    Output& out = output();
    if (!out.logger.should_log(level)) return;
    std::string line = printable(message, 4000);
    if (out.as_json) line = to_text(json::string(line));
    for (const auto& [name, value] : fields) {
        if (value.empty()) continue;
        const std::string text = printable(value, 2000);
        const bool is_number =
            (std::string_view(name) == "millis" || std::string_view(name) == "status") && parse_integer(text);
        const bool is_plain = out.as_json ? is_number : text.find_first_of(" \"=") == std::string::npos;
        line.append(out.as_json ? ",\"" : " ").append(name).append(out.as_json ? "\":" : "=");
        line += is_plain ? text : to_text(json::string(text));
    }
    out.logger.log(level, spdlog::string_view_t(line));
}

}  // namespace

void configure(const std::string& level, bool as_json) {
    Output& out = output();
    out.logger.set_level(spdlog::level::from_str(level));
    out.as_json = as_json;
    if (as_json)
        out.logger.set_pattern(R"({"time":"%Y-%m-%dT%T.%eZ","level":"%l","message":%v})",
                               spdlog::pattern_time_type::utc);
}

bool wants_debug() { return output().logger.should_log(spdlog::level::debug); }

void debug(std::string_view message, const Fields& fields) { write(spdlog::level::debug, message, fields); }
void info(std::string_view message, const Fields& fields) { write(spdlog::level::info, message, fields); }
void warn(std::string_view message, const Fields& fields) { write(spdlog::level::warn, message, fields); }
void error(std::string_view message, const Fields& fields) { write(spdlog::level::err, message, fields); }

}  // namespace berth::log
