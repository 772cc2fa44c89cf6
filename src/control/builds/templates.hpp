// Requests about templates and their releases. A sandbox has its own copy of all that it needs, so none depends on
// them.
#pragma once

#include "control/pools/warm_pools.hpp"

namespace berth::control {

struct Template {
    TemplateSettings settings;
    std::vector<Release> releases;
};

/// Absent members stay as they are.
struct TemplatePatch {
    std::optional<std::string> description;
    std::optional<NetworkPolicy> network_policy;
    std::optional<IdlePolicy> idle;
    bool clear_network_policy = false;
};

class Templates {
public:
    Templates(Context& context, Fleet& fleet, SnapshotRepository& snapshots, WarmPools& pools)
        : context_(context), fleet_(fleet), snapshots_(snapshots), pools_(pools) {}

    Task<std::vector<Template>> list(Caller caller);
    Task<Template> get(Caller caller, std::string name);

    Task<Template> put(Caller caller, std::string name, TemplatePatch patch, bool is_new);
    Task<> remove(Caller caller, std::string name);

    /// Takes over the release's disk from `worker`, unless one with its digest exists. Its tags move to it.
    Task<> publish(WorkerRef worker, Release release);
    Task<Release> tag(Caller caller, ReleaseId id, std::string tag);
    Task<> untag(Caller caller, ReleaseId id, std::string tag);
    Task<> remove_release(Caller caller, ReleaseId id);

private:
    Task<> discard(std::vector<Release> releases);

    Context& context_;
    Fleet& fleet_;
    SnapshotRepository& snapshots_;
    WarmPools& pools_;
};

/// Throws `invalid_request` unless a template of this name can be built.
void require_own_template(const std::string& name);

}  // namespace berth::control
