#include "worker/templates/warm_start.hpp"

#include "base/fs/files.hpp"

namespace berth::worker {
namespace {

constexpr const char* wish_variable = "BERTH_WARM_START";

struct Runtime {
    std::string_view program;
    std::string_view name;
};

/// Each has been seen to repeat itself in copies whose kernel and clock differ. docs/templates.md says how.
constexpr auto repeating_runtimes = std::to_array<Runtime>({{"node", "Node.js"},
                                                            {"nodejs", "Node.js"},
                                                            {"java", "Java"},
                                                            {"chromium", "Chromium"},
                                                            {"chromium-browser", "Chromium"},
                                                            {"chromium-headless-shell", "Chromium"},
                                                            {"chrome", "Chromium"},
                                                            {"chrome-headless-shell", "Chromium"},
                                                            {"headless_shell", "Chromium"}});

/// The interpreter's kernel has drawn nothing before its first cell.
constexpr std::string_view idle_kernel = "/opt/berth/interpreter/repl.js";

}  // namespace

std::string objection_to_copy(const TemplateConfig& config, const std::vector<channel::RunningProgram>& programs) {
    const std::string wish = config.env.contains(wish_variable) ? config.env.at(wish_variable) : "auto";
    if (wish == "always") return "";
    if (wish == "never") return std::string(wish_variable) + " is never";
    if (wish != "auto") throw invalid_field(wish_variable, "must be auto, always or never, not " + quote(wish));
    for (const channel::RunningProgram& running : programs) {
        const auto* runtime =
            std::ranges::find(repeating_runtimes, Path(running.path.value).filename().native(), &Runtime::program);
        if (runtime != repeating_runtimes.end() && !running.arguments.value.contains(idle_kernel))
            return "copies of " + std::string(runtime->name) +
                   " would draw the same random numbers; to copy it all the same, set ENV " + wish_variable + "=always";
    }
    return "";
}

}  // namespace berth::worker
