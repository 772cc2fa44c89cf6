// The part of the initramfs that carries the deployment's root certificate, in each form that guests need.
#pragma once

#include "base/fs/files.hpp"

namespace berth::worker {

/// A cpio archive, made once for each certificate and kept in `pool`, so that base snapshots stay valid. It blocks.
std::string trust_archive(const Path& pool, const std::string& root_certificate);

}  // namespace berth::worker
