// The patterns of a .dockerignore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

class IgnoreRules {
public:
    IgnoreRules(std::string_view text, const std::string& source);

    /// `path` is relative to the context.
    bool ignores(const std::string& path) const;

    /// Whether something below an ignored directory might not be.
    bool may_spare_below(const std::string& directory) const;

private:
    struct Rule {
        std::vector<std::string> parts;
        bool spares = false;
    };

    std::vector<Rule> rules_;
};

}  // namespace berth
