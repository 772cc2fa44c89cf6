// Reads the entries of a tar.
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include <functional>
#include <memory>

#include "base/fs/files.hpp"

namespace berth::tar {

/// Returns the next bytes, which last until the next call, or none at the end.
using Source = std::function<std::string_view()>;

Source source_of(Fd file);

class Reader {
public:
    /// With `compressed`, it may be gzip, zstd, xz or bzip2.
    Reader(Source source, bool compressed);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader() = default;

    /// Null at the end. Throws `invalid_request` if the tar is damaged.
    archive_entry* next();

    /// The entry's next bytes, or none at their end.
    std::string_view read();

private:
    void require(long status);

    Source source_;
    std::exception_ptr failure_;
    std::string buffer_;
    std::unique_ptr<archive, int (*)(archive*)> reader_;
};

}  // namespace berth::tar
