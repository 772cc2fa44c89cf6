// The body of an upload, piece by piece, with its gzip undone.
#pragma once

#include <zlib.h>

#include "api/core/call.hpp"

namespace berth::api::e2b {

class UploadBody {
public:
    explicit UploadBody(Call& call);
    UploadBody(const UploadBody&) = delete;
    UploadBody& operator=(const UploadBody&) = delete;
    ~UploadBody() { inflateEnd(&inflater_); }

    /// Empty at the end. Throws if the body is corrupt or cut short.
    Task<std::string> next();

    /// Stops early if the guest takes no more.
    Task<> pour_into(channel::Conduit& sink);

private:
    Call& call_;
    z_stream inflater_{};
    bool compressed_ = false;
    std::string input_;
    bool at_end_ = false;
};

}  // namespace berth::api::e2b
