// Requests about builds, and their queue. A build does not outlive its server, but its finished steps do.
#pragma once

#include "control/builds/builder.hpp"

namespace berth::control {

class Builds {
public:
    Builds(BuildServices services, std::optional<std::int64_t> at_once)
        : services_(services), context_(services.context), slots_{at_once} {}

    /// Before any request.
    Task<> open();

    /// Fails those whose server has gone.
    Task<> fail_abandoned();
    void start();

    /// For a client that sends its recipe later, in a request that has `reserved`.
    Task<Build> reserve(Caller caller, BuildRequest request, store::Idempotency key);

    Task<Build> submit(Caller caller, BuildRequest request, store::Idempotency key);
    Task<Build> get(Caller caller, BuildId id);
    Task<store::Page<Build>> list(Caller caller, std::optional<std::string> name, store::PageRequest page);
    Task<std::optional<BuildSource>> source_of(const Build& build);
    Task<Build> cancel(Caller caller, BuildId id);

    struct News {
        Build build;
        std::vector<BuildLine> lines;
    };
    /// Waits until there are lines after `sequence`, or the build has ended.
    Task<News> follow(Caller caller, BuildId id, std::int64_t sequence, std::int64_t limit, Deadline deadline);

    /// Returns how many layers there were. Throws `conflict` while one of the organization's builds runs.
    Task<std::int64_t> clear_cache(Caller caller);

private:
    Task<> carry_out(BuildId id, Caller caller, BuildRequest request, EffectivePolicy effective, ScopeExit claim);
    Task<> execute(Progress& progress, Caller caller, BuildRequest request, EffectivePolicy effective);
    PlacementConstraints preference_of(const Build& build, const std::string& last_node) const;
    Task<> run_builder(Progress& progress, Builder& builder);
    bool is_cache_busy(const std::string& org) const { return running_.contains(org) || slots_.pruning.contains(org); }
    Task<std::int64_t> prune(Caller caller, Timestamp unused_since);
    Task<> keep_tidy();

    BuildServices services_;
    Context& context_;
    std::map<BuildId, Progress> under_way_;
    BuildSlots slots_;
    std::multiset<std::string> running_;  ///< The organization of each build that may be using layers.
    std::map<std::string, std::vector<SnapshotId>> replaced_;  ///< By organization.
};

}  // namespace berth::control
