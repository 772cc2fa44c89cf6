// Starts what a template runs by itself: systemd, its apps and its start command.
#pragma once

#include "channel/own_commands.hpp"

namespace berth::channel {

struct Services {
    TemplateConfig config;
    bool has_init = false;

    bool any() const { return has_init || !config.start.empty() || !config.apps.empty(); }
};

/// Asks the guest whether it has systemd.
Task<Services> find_services(Opener open, TemplateConfig config);

/// Returns once they are ready. Throws `failed_precondition` if the start command or a required app is not.
Task<> start_services(Opener open, Services services);

}  // namespace berth::channel
