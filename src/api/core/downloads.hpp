// A guest's bytes as the body of a reply. Nothing is held but what is in flight.
#pragma once

#include "api/core/call.hpp"

namespace berth::api {

constexpr const char* raw_bytes = "application/octet-stream";

Task<channel::Extent> read_extent(channel::Conduit& source);
Task<> pass_download(Call& call, channel::Conduit& source,
                     std::int64_t most = std::numeric_limits<std::int64_t>::max());

/// The file, or the Range of it that the request asks for. `read` makes that call on a guest.
Task<> reply_file(Call& call, channel::FileCall whole, std::function<Task<channel::Conduit>(channel::FileCall)> read);

}  // namespace berth::api
