#include "guest/process/programs.hpp"

#include <set>

#include "base/text.hpp"
#include "guest/core/proc_file.hpp"

namespace berth::guest {

std::vector<channel::RunningProgram> running_programs() {
    constexpr std::size_t most = 256;
    constexpr std::size_t longest = 256;
    std::set<std::pair<std::string, std::string>> found;
    for (const std::string& name : list_directory("/proc")) {
        std::error_code none;
        const std::string path = std::filesystem::read_symlink("/proc/" + name + "/exe", none);
        if (none || !parse_integer(name) || found.size() == most) continue;
        found.emplace(path.substr(path.size() - std::min(path.size(), longest)),
                      read_start("/proc/" + name + "/cmdline", longest));
    }
    std::vector<channel::RunningProgram> programs;
    programs.reserve(found.size());
    for (const auto& [path, arguments] : found) programs.push_back({{path}, {arguments}});
    return programs;
}

}  // namespace berth::guest
