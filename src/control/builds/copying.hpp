// COPY and ADD. Their sources are always in a VM: another stage's, or one that holds the context and downloads.
#pragma once

#include "control/builds/build_vm.hpp"
#include "control/uploads/uploads.hpp"
#include "model/templates/stage_state.hpp"

namespace berth::control {

class Copier {
public:
    Copier(BuildJob& job, Uploads& uploads, std::string context)
        : job_(job), uploads_(uploads), context_(std::move(context)) {}

    struct Part {
        channel::FileCall pack;
        bool from_stage = false;
    };

    struct Copy {
        std::string identity;  ///< Of its sources and its destination.
        std::vector<Part> parts;
        Layer from;
        channel::FileCall destination;
    };

    /// Gets the step's sources ready. `from` is the layer of the stage that they are in, if they are.
    Task<Copy> prepare(const Step& step, const StageState& state, std::optional<Layer> from);

    Task<> copy_into(BuildVm& target, const Copy& copy);

    /// Always call it.
    Task<> close();

private:
    Task<std::string> new_place();
    Task<std::string> unpack_context(std::string context);

    // These return the place.
    Task<std::string> download(std::string url, std::optional<std::string> checksum);
    Task<std::string> clone(std::string url, std::optional<std::string> commit, bool keep_git_dir);

    Task<std::string> fingerprint(channel::FileCall pack);

    BuildJob& job_;
    Uploads& uploads_;
    std::string context_;
    BuildVm depot_{job_};
    BuildVm stage_{job_};
    std::map<std::string, std::string> unpacked_;  ///< The place of each context.
    int places_ = 0;
};

}  // namespace berth::control
