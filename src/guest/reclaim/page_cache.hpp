// Frees the page cache of an idle guest, whose kernel then reports those pages to the host.
#pragma once

#include <cstdint>

namespace berth::guest {

/// Whether there is enough of it to be worth that. What a base snapshot has cached costs the host nothing, since all
/// copies share it, and is about as much as this lets pass.
bool has_much_cache();

/// It blocks, for as long as the workload keeps writing.
void drop_cache();

}  // namespace berth::guest
