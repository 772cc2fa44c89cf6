#include "control/keyring.hpp"

#include <openssl/evp.h>

#include "base/crypto.hpp"
#include "base/openssl.hpp"

namespace berth::control {

BERTH_RECORD(Keyring::Key, id, base64)

namespace {

constexpr int key_file_format = 1;
constexpr std::size_t key_size = 32;
constexpr std::size_t nonce_size = 12;
constexpr std::size_t tag_size = 16;

struct KeyFile {
    int format = 0;
    std::vector<Keyring::Key> keys;
};
BERTH_RECORD(KeyFile, format, keys)

const unsigned char* bytes_of(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }

/// Encrypts and fills in `tag`, or decrypts and checks it.
std::optional<std::string> apply_gcm(bool encrypt, const Keyring::Key& key, std::string_view nonce,
                                     std::string_view label, std::string_view input, std::string& tag) {
    const std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)> owner(EVP_CIPHER_CTX_new(),
                                                                                EVP_CIPHER_CTX_free);
    EVP_CIPHER_CTX* context = owner.get();
    const std::string secret = from_base64(key.base64).value_or("");
    std::string output(input.size(), '\0');
    auto* out = reinterpret_cast<unsigned char*>(output.data());
    int size = 0;
    openssl::require(
        context != nullptr &&
            EVP_CipherInit_ex(context, EVP_aes_256_gcm(), nullptr, bytes_of(secret), bytes_of(nonce),
                              encrypt ? 1 : 0) == 1 &&
            EVP_CipherUpdate(context, nullptr, &size, bytes_of(label), static_cast<int>(label.size())) == 1 &&
            EVP_CipherUpdate(context, out, &size, bytes_of(input), static_cast<int>(input.size())) == 1,
        "run AES-GCM");
    const bool intact = (encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_SET_TAG, tag_size, tag.data()) == 1) &&
                        EVP_CipherFinal_ex(context, out, &size) == 1 &&
                        (!encrypt || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_GCM_GET_TAG, tag_size, tag.data()) == 1);
    return intact ? std::optional(std::move(output)) : std::nullopt;
}

}  // namespace

void Keyring::load(bool required) {
    const auto unusable = [&](const std::string& why) {
        return Error(
            Code::failed_precondition,
            "the key file " + file_.string() + " " + why +
                ", and the database's secrets and root CA are encrypted with it: restore it, or set --key-file");
    };
    const std::optional<std::string> text = read_file_if_present(file_, mib);
    if (!text && required) throw unusable("is missing");
    if (!text) {
        add_key();
        return;
    }
    KeyFile stored;
    try {
        stored = decode<KeyFile>(*text);
    } catch (const Error&) {
        throw unusable("is damaged");
    }
    if (stored.format > key_file_format)
        throw Error(Code::failed_precondition, file_.string() + " is from a newer Berth: upgrade it");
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
    const std::string nonce = random_bytes(nonce_size);
    std::string tag(tag_size, '\0');
    const std::optional<std::string> encrypted = apply_gcm(true, key, nonce, label, value, tag);
    openssl::require(encrypted.has_value(), "run AES-GCM");
    return {key.id, to_base64(nonce + tag + encrypted.value_or(""))};
}

std::string Keyring::open(const Sealed& sealed, std::string_view label) const {
    const std::scoped_lock lock(mutex_);
    const auto key = std::ranges::find(keys_, sealed.key, &Key::id);
    if (key == keys_.end()) {
        throw Error(Code::failed_precondition, "the key file " + file_.string() + " lacks the key " +
                                                   quote(sealed.key) +
                                                   ": restore the one that belongs to this database");
    }
    const std::string bytes = from_base64(sealed.base64).value_or("");
    std::optional<std::string> value;
    if (bytes.size() >= nonce_size + tag_size) {
        std::string tag = bytes.substr(nonce_size, tag_size);
        value = apply_gcm(false, *key, bytes.substr(0, nonce_size), label, bytes.substr(nonce_size + tag_size), tag);
    }
    if (!value) throw Error(Code::internal, "the stored " + std::string(label) + " is damaged");
    return std::move(*value);
}

}  // namespace berth::control
