// COPY and ADD. Their sources are always in a VM: another stage's, or one that holds the context and downloads.
#pragma once

#include "control/builds/build_vm.hpp"
#include "control/builds/uploads.hpp"
#include "model/templates/stage_state.hpp"

namespace berth::control {

class Copier {
public:
    Copier(BuildJob& job, Uploads& uploads, std::string context)
        : job_(job), uploads_(uploads), context_(std::move(context)) {}

    /// Gets the step's sources ready, and returns what identifies them and their destination. `from` is the layer of
    /// the stage that they are in, if they are.
    Task<std::string> prepare(const Step& step, const StageState& state, std::optional<Layer> from);

    /// Does the step that was prepared last.
    Task<> copy_into(BuildVm& target);

    /// Always call it.
    Task<> close();

private:
    struct Part {
        channel::FileCall pack;
        bool from_stage = false;
    };

    Task<std::string> new_place();
    Task<> add_context_files(std::string context, std::vector<Bytes> patterns, bool expand);
    Task<> add_download(std::string url, std::optional<std::string> checksum);
    Task<std::string> fingerprint(channel::FileCall pack);

    BuildJob& job_;
    Uploads& uploads_;
    std::string context_;
    BuildVm depot_{job_};
    BuildVm stage_{job_};
    std::map<std::string, std::string> unpacked_;  ///< The place of each context.
    int places_ = 0;

    std::vector<Part> parts_;
    Layer from_;
    channel::FileCall destination_;
};

}  // namespace berth::control
