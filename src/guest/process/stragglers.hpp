// What a command leaves running with its output still open. A filter, such as the `tee` of `exec > >(tee log)`, has to
// finish before the command counts as ended. A server in the background must not hold it up.
#pragma once

#include <map>
#include <string>

#include "base/time.hpp"
#include "guest/core/workload.hpp"

namespace berth::guest {

class Stragglers {
public:
    /// `own_input` is the inode of the command's input pipe, which does not make a process a filter.
    Stragglers(const ProcessTree& tree, ino_t own_input) : tree_(tree), own_input_(own_input) {}

    void note_output() { last_output_ = Clock::now(); }

    /// Call it by `next_look`. With `held`, the command's pipes are waiting for its reader.
    bool have_finished(bool held);
    Deadline next_look() const { return next_look_; }

    void postpone(Clock::duration delay);

private:
    bool passes_output_on(pid_t pid, bool held);

    const ProcessTree& tree_;
    ino_t own_input_;
    Deadline since_ = Clock::now();
    Deadline last_output_ = since_;
    Deadline next_look_ = since_;
    Deadline looked_at_ = since_;
    int looks_ = 0;
    int quiet_looks_ = 0;

    struct Seen {
        Millis cpu;
        bool at_first_look;
    };
    std::map<pid_t, Seen> seen_;
};

}  // namespace berth::guest
