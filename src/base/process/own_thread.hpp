// For work that changes the namespaces of its thread.
#pragma once

#include <future>

namespace berth {

/// Runs it on a thread that then ends, so that no other is ever left in the wrong namespace. It blocks.
template <class Work>
auto on_own_thread(Work work) {
    return std::async(std::launch::async, std::move(work)).get();
}

}  // namespace berth
