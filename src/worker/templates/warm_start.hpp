// Whether a template's sandboxes may each get a copy of its running service. They may not if they would then draw the
// same random numbers for their keys and tokens.
#pragma once

#include "channel/messages.hpp"
#include "model/templates/template.hpp"

namespace berth::worker {

/// How far the clock is set back while a service starts. OpenSSL reseeds once an hour has passed, and so in each copy.
constexpr Millis warm_up_clock_lag = 65min;

/// Why each sandbox has to start the service afresh. Empty if it need not. Throws if the template's wish is no word
/// that Berth knows.
std::string objection_to_copy(const TemplateConfig& config, const std::vector<channel::RunningProgram>& programs);

}  // namespace berth::worker
