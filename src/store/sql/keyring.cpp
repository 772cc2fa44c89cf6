#include "store/sql/keyring.hpp"

#include "base/crypto/cipher.hpp"
#include "base/crypto/crypto.hpp"
#include "base/format_version.hpp"

namespace berth::store {

BERTH_RECORD(Keyring::Key, id, base64)

namespace {

constexpr int key_file_format = 1;
constexpr std::size_t key_size = 32;

struct KeyFile {
    int format = 0;
    std::vector<Keyring::Key> keys;
};
BERTH_RECORD(KeyFile, format, keys)

}  // namespace

void Keyring::load(bool required) {
    const auto unusable = [&](const std::string& why) {
        return Error(Code::failed_precondition, "the key file " + file_.string() + " " + why +
                                                    ", and the database's secrets, variables and root CA are encrypted "
                                                    "with it: restore it, or set --key-file");
    };
    const std::optional<std::string> text = read_file_if_present(file_, mib);
    if (!text && required) throw unusable("is missing");
    if (!text) {
        add_key();
        return;
    }
    if (format_version(*text) > key_file_format)
        throw Error(Code::failed_precondition, file_.string() + " is from a newer Berth: upgrade it");
    KeyFile stored;
    try {
        stored = decode<KeyFile>(*text);
    } catch (const Error&) {
        throw unusable("is damaged");
    }
    const auto is_whole = [](const Key& key) { return from_base64(key.base64).value_or("").size() == key_size; };
    if (stored.keys.empty() || !std::ranges::all_of(stored.keys, is_whole)) throw unusable("is damaged");
    const std::scoped_lock lock(mutex_);
    keys_ = std::move(stored.keys);
}

void Keyring::save(const std::vector<Key>& keys) const {
    replace_file(file_, encode(KeyFile{key_file_format, keys}) + "\n");
}

std::string Keyring::add_key() {
    const std::scoped_lock lock(mutex_);
    std::vector<Key> kept(keys_.begin() + static_cast<std::ptrdiff_t>(dropped_), keys_.end());
    kept.push_back({random_hex(8), to_base64(random_bytes(key_size))});
    save(kept);
    return keys_.emplace_back(kept.back()).id;
}

void Keyring::drop_old_keys() {
    const std::scoped_lock lock(mutex_);
    save({keys_.back()});
    dropped_ = keys_.size() - 1;
}

Keyring::Key Keyring::newest() const {
    const std::scoped_lock lock(mutex_);
    if (keys_.empty()) throw Error(Code::service_unavailable, "the server is starting");
    return keys_.back();
}

Sealed Keyring::seal(std::string_view value, std::string_view label) const {
    const Key key = newest();
    return {key.id, to_base64(encrypt(from_base64(key.base64).value_or(""), label, value))};
}

std::string Keyring::open(const Sealed& sealed, std::string_view label) const {
    const std::scoped_lock lock(mutex_);
    const auto key = std::ranges::find(keys_, sealed.key, &Key::id);
    if (key == keys_.end()) {
        throw Error(Code::failed_precondition, "the key file " + file_.string() + " lacks the key " +
                                                   quote(sealed.key) +
                                                   ": restore the one that belongs to this database");
    }
    std::optional<std::string> value =
        decrypt(from_base64(key->base64).value_or(""), label, from_base64(sealed.base64).value_or(""));
    if (!value) throw Error(Code::internal, "the stored " + std::string(label) + " is damaged");
    return std::move(*value);
}

}  // namespace berth::store
