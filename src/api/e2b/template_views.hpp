// Templates and builds as E2B's clients see them. A template's id is its name.
#pragma once

#include "api/e2b/sources.hpp"

namespace berth::api::e2b {

const char* build_status(const Build& build);

/// A template with its newest builds, the newest first. A release whose build is no longer kept stands for that.
struct TemplateView {
    control::Template of;
    std::vector<Build> builds;

    static Task<TemplateView> load(Call& call, control::Template found);

    std::string build_id_of(const Release& release) const;
    json::object build_json(const Build& build) const;
    json::object summary() const;
};

}  // namespace berth::api::e2b
