// What still blocks some of the traffic that an allow rule names.
#pragma once

#include "model/egress/egress_rules.hpp"

namespace berth {

/// One refusal for each rule that blocks a part of `allow`, up to 20. No name is resolved, so a rule for a name is not
/// held against the denies by address, nor against the perimeter's ranges.
std::vector<Decision> obstacles_to(const Destination& allow, const EgressRules& rules, const Perimeter& perimeter);

}  // namespace berth
