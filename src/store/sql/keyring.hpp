// The master keys, in a file of their own, and AES-256-GCM under them. The database holds only what they have sealed.
#pragma once

#include <mutex>

#include "base/fs/files.hpp"
#include "model/network/secret.hpp"

namespace berth::store {

/// Its calls are safe from any thread. Those that change the file block, and have made it durable on return.
class Keyring {
public:
    explicit Keyring(Path file) : file_(std::move(file)) {}

    /// Unless `required`, a missing file is made.
    void load(bool required);

    /// `label` says what the value is, and must be the same to open it, so that sealed values cannot be swapped.
    Sealed seal(std::string_view value, std::string_view label) const;
    std::string open(const Sealed& sealed, std::string_view label) const;

    /// From now on values are sealed under a new key. Returns its id.
    std::string add_key();

    /// Once nothing is sealed under an older key. They stay in memory, for reads that are under way.
    void drop_old_keys();

    struct Key {
        std::string id;
        std::string base64;
    };

private:
    void save(const std::vector<Key>& keys) const;
    Key newest() const;

    Path file_;
    mutable std::mutex mutex_;
    std::vector<Key> keys_;  ///< The newest last.
    std::size_t dropped_ = 0;
};

}  // namespace berth::store
