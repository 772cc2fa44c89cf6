// Carries out one build. Each step that changes files leaves a layer, whose key covers the layer before it.
#pragma once

#include "control/builds/copying.hpp"
#include "control/builds/image_source.hpp"
#include "control/builds/templates.hpp"
#include "control/lifecycle/sandboxes.hpp"

namespace berth::control {

struct BuildServices {
    Context& context;
    const Limits& limits;
    Claims& claims;
    Fleet& fleet;
    CapacityQueue& capacity;
    SnapshotRepository& snapshots;
    Releases& releases;
    Operations& operations;
    Sandboxes& sandboxes;
    Templates& templates;
    Uploads& uploads;
};

class Builder {
public:
    Builder(BuildServices services, WorkerRef worker, Progress& progress, BuildTurn& turn, Caller caller,
            BuildRequest request, EffectivePolicy effective);

    /// Returns the digest of the release that it has published.
    Task<std::string> run();

    /// Layers that it has replaced, and that another build may still be using.
    const std::vector<SnapshotId>& replaced() const { return replaced_; }

private:
    struct Result {
        Layer layer;
        Shape shape;
        StageState state;
        bool may_lack_workdir = false;  ///< A command has run since it was made.
    };

    /// The layers of the stages and images that steps copy from or mount, by the names that the steps give them.
    using Sources = std::map<std::string, Layer>;

    struct LayerOptions {
        bool is_step = true;                                                  ///< It counts as one of the build's.
        std::int64_t largest_mib = std::numeric_limits<std::int64_t>::max();  ///< A larger disk does not serve.
        bool reads_copies = false;  ///< Its work needs what the copier has prepared.
    };

    /// What one `RUN` has mounted.
    struct Mounts;

    Task<> build_and_publish(std::string& digest);
    Task<bool> is_one_of_many();
    std::optional<std::size_t> stage_named(const std::string& name, std::size_t before) const;
    Task<Result> build_stage(std::size_t index);
    Task<Result> start_of(const Stage& stage, std::size_t index);
    Task<> find_sources(const std::vector<Step>& steps, std::size_t index, Sources& sources);
    Task<> take_step(const Step& step, Result& result, const Sources& sources);
    Task<> make_missing_directories(Result& result);
    static channel::FileCall workdir_call(const StageState& state);

    // RUN, in run_steps.cpp.
    Task<> run_step(const Step& step, Result& result, const Sources& sources);
    Task<> add_mount(const Flags& options, const StageState& state, const Sources& sources, Mounts& mounts);
    Task<> run_with_mounts(const Step& step, const Result& result, Command command, const Mounts& mounts);
    Task<> find_caches();

    // The origins, in origins.cpp.
    Task<Result> origin(OriginKind kind, std::string name, std::size_t index, bool starts_stage);
    Task<Result> from_release(Release release);
    Task<Result> from_packages(std::string built_in);
    Task<Result> from_image(OriginKind kind, std::string name);
    Task<> unpack_image(ImageSource& source, Shape shape);
    Task<> unpack_layer(ImageSource& source, const ImageSource::Image& image, std::size_t index, Layer below,
                        Shape shape);
    Task<> enter_image(const Layer& below, Shape shape);
    Task<Result> from_sandbox(SandboxId id);
    Result blank(const Shape& defaults) const;

    // The cache, in layers.cpp.
    Task<std::optional<Layer>> find_layer(std::string key, std::int64_t largest_mib);
    Task<> await_other_build(std::string claim, bool keeps_vms);

    /// Finds the layer, or else calls `work` and keeps the disk that it leaves in the build VM.
    Task<Layer> layer_for(std::string identity, std::function<Task<>()> work, LayerOptions options);

    /// Likewise, for a change to the stage's disk.
    Task<> change(Result& result, std::string identity, std::function<Task<>()> work, LayerOptions options);
    Task<> keep(Layer layer);

    BuildServices services_;
    Progress& progress_;
    Caller caller_;
    BuildRequest request_;
    BuildJob job_;
    Environment global_;
    BuildVm vm_{job_};
    Copier copier_;
    json::object image_config_;    ///< For the layer that is being made.
    bool is_incomplete_ = false;   ///< Likewise.
    std::optional<Layer> caches_;  ///< The drive of `--mount=type=cache`, once a step has needed it.
    bool has_own_caches_ = false;  ///< This build has saved it, and no row names it yet.
    std::map<std::size_t, Result> stages_;
    std::vector<SnapshotId> replaced_;
};

}  // namespace berth::control
