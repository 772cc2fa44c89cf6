// COPY and ADD. Their sources are always in a VM: another stage's, or one that holds the context and downloads.
#pragma once

#include "control/builds/uploads.hpp"
#include "control/builds/workshop.hpp"
#include "model/stage_state.hpp"

namespace berth::control {

class Copier {
public:
    Copier(BuildSite& site, Uploads& uploads, std::string context)
        : site_(site), uploads_(uploads), context_(std::move(context)) {}

    /// Gets the step's sources ready, and returns what identifies them and their destination. `from` is the layer of
    /// the stage that they are in, if they are.
    Task<std::string> prepare(const Step& step, const StageState& state, std::optional<Layer> from);

    /// Does the step that was prepared last.
    Task<> copy_into(Workshop& target);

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

    BuildSite& site_;
    Uploads& uploads_;
    std::string context_;
    Workshop depot_{site_};
    Workshop stage_{site_};
    std::map<std::string, std::string> unpacked_;  ///< The place of each context.
    int places_ = 0;

    std::vector<Part> parts_;
    Layer from_;
    channel::FileCall destination_;
};

}  // namespace berth::control
