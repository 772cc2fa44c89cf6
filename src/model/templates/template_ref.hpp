// How a caller names a template: `name`, `name:tag` or `name@sha256:PREFIX`.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/record.hpp"

namespace berth {

struct TemplateRef {
    std::string name;
    std::string tag;            ///< Empty if the reference has a digest.
    std::string digest_prefix;  ///< With `sha256:`.

    /// Throws `invalid_request`.
    static TemplateRef parse(std::string_view text);
    static std::optional<TemplateRef> try_parse(std::string_view text);
};

/// `base` for its alias `seed`; any other name as it is.
std::string canonical_template_name(std::string_view name);

}  // namespace berth
