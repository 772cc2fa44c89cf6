// Fetches an OCI image's layers, still packed. skopeo does it, with no privileges and in namespaces of its own.
#pragma once

#include "control/builds/progress.hpp"
#include "control/uploads/uploads.hpp"

namespace berth::control {

class ImageSource {
public:
    struct Image {
        json::object config;
        std::vector<std::string> layers;  ///< Their digests, in hex. skopeo checks them.
    };

    ImageSource(Uploads& uploads, Progress& progress)
        : uploads_(uploads), progress_(progress), directory_(uploads.make_scratch()) {}
    ImageSource(const ImageSource&) = delete;
    ImageSource& operator=(const ImageSource&) = delete;
    ~ImageSource();

    // Call one of these first. Each returns a digest that stands for the content.
    Task<std::string> find_in_registry(std::string reference, const std::map<std::string, RegistryLogin>& logins,
                                       const std::vector<std::string>& permitted);
    Task<std::string> use_upload(std::string digest);

    Task<Image> describe();

    /// The first call fetches this layer and those above it.
    Task<Fd> open_layer(const Image& image, std::size_t index);

private:
    Task<std::string> skopeo(std::vector<std::string> arguments);
    Task<std::string> run_confined(std::vector<std::string> arguments);
    Task<std::string> inspect(std::string reference, std::vector<std::string> options);
    Task<> read_archive();
    Task<> download(const Image& image, std::size_t first);
    Fd open_fetched(const std::string& name) const;

    Uploads& uploads_;
    Progress& progress_;
    Path directory_;
    std::string pinned_;
    Path blobs_;  ///< Within the directory, once they are there.
    bool on_loopback_ = false;
    std::string credentials_ = "{}";
};

}  // namespace berth::control
