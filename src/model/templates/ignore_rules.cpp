#include "model/templates/ignore_rules.hpp"

#include <fnmatch.h>

#include "base/fs/files.hpp"
#include "model/words.hpp"

namespace berth {
namespace {

using Parts = std::span<const std::string>;

/// Whether the pattern matches the path or a directory above it, or with `or_below`, could match something below it.
bool covers(Parts pattern, Parts path, bool or_below) {
    if (pattern.empty()) return true;
    if (path.empty()) return or_below;
    if (pattern[0] == "**")
        return covers(pattern.subspan(1), path, or_below) || covers(pattern, path.subspan(1), or_below);
    return ::fnmatch(pattern[0].c_str(), path[0].c_str(), 0) == 0 &&
           covers(pattern.subspan(1), path.subspan(1), or_below);
}

}  // namespace

IgnoreRules::IgnoreRules(std::string_view text, const std::string& source) {
    for (const std::string& line : text_lines(text, source)) {
        std::string_view pattern = trim(line);
        if (line.starts_with('#')) continue;
        Rule rule{.spares = pattern.starts_with('!')};
        if (rule.spares) pattern = trim(pattern.substr(1));
        for (const Path& step : (Path("/") / pattern).lexically_normal().relative_path()) {
            const std::string& part = step.native();
            // As in `**.log`.
            if (part.starts_with("**") && part != "**") rule.parts.emplace_back("**");
            if (!part.empty()) rule.parts.push_back(part);
        }
        if (!rule.parts.empty()) rules_.push_back(std::move(rule));
    }
}

bool IgnoreRules::ignores(const std::string& path) const {
    const std::vector<std::string> parts = split(path, '/');
    bool ignored = false;
    for (const Rule& rule : rules_) {
        if (covers(rule.parts, parts, false)) ignored = !rule.spares;
    }
    return ignored;
}

bool IgnoreRules::may_spare_below(const std::string& directory) const {
    return std::ranges::any_of(
        rules_, [&](const Rule& rule) { return rule.spares && covers(rule.parts, split(directory, '/'), true); });
}

}  // namespace berth
