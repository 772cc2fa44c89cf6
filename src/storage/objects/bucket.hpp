// Named objects, in S3 or in a directory.
#pragma once

#include <memory>

#include "base/error.hpp"
#include "base/fs/files.hpp"

namespace berth::storage {

/// Its calls block, and are safe from any thread. A name has lower-case letters, digits and `_-/`.
class Bucket {
public:
    virtual ~Bucket() = default;

    /// On return the object is whole and durable.
    virtual void put(const std::string& name, std::string bytes) = 0;
    virtual std::optional<std::string> get(const std::string& name) = 0;
    virtual void remove(const std::string& name) = 0;

    /// The names of all objects below `folder`, which ends in a slash, without that.
    virtual std::vector<std::string> list(const std::string& folder) = 0;
};

/// `file:///PATH`, or `s3://BUCKET[/PREFIX][?endpoint=URL&region=NAME]`. It sends nothing yet.
std::unique_ptr<Bucket> open_bucket(const std::string& url);

/// What every bucket throws.
Error store_failed(const std::string& why);

std::unique_ptr<Bucket> open_s3(const std::string& url);

}  // namespace berth::storage
