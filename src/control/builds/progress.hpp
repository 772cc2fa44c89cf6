// A build that is under way: its record, its log, and whether it should go on.
#pragma once

#include "control/core/context.hpp"
#include "model/templates/build.hpp"

namespace berth::control {

class Progress {
public:
    Progress(Context& context, Build record)
        : build(std::move(record)), context_(context), cancels_(context.changes, cancel_topic(build.id)) {}

    /// Notify it after marking the record as cancelled.
    static std::string cancel_topic(const BuildId& id) { return "cancel " + id.str(); }

    void say(const std::string& line);

    /// A step's own output. Past a bound, it is dropped.
    void pass_on(std::string_view output);

    /// Stores the record and the new lines.
    Task<> store(store::Commit commit = store::Commit::relaxed);

    /// Counts a VM towards the organization's quota, until the result goes away. Throws `quota_exceeded`.
    Task<ScopeExit> book(Charge charge);

    /// The time until the result goes away does not count towards the timeout.
    ScopeExit stop_clock();

    /// Call it at every wait. It stores new lines, and throws if the build has to end.
    Task<> check();

    Build build;
    Deadline deadline = never;

private:
    void add_line(std::string_view text);

    Context& context_;
    Changes::Watch cancels_;
    Semaphore writing_{1};
    std::vector<BuildLine> unstored_;
    std::string partial_;
    std::int64_t lines_ = 0;
    std::size_t output_bytes_ = 0;
};

}  // namespace berth::control
