#include "guest/core/trust.hpp"

#include <sys/stat.h>

#include "base/fs/files.hpp"
#include "guest/core/accounts.hpp"
#include "model/network/guest_network.hpp"

namespace berth::guest {
namespace {

constexpr const char* bundle = "/etc/ssl/certs/ca-certificates.crt";

/// `update-ca-certificates` keeps what is here, and passes it on to Java.
constexpr const char* certificate = "/usr/local/share/ca-certificates/berth.crt";

/// Appends `text` unless the file holds `mark` already.
void ensure(const Path& path, std::string_view mark, const std::string& text) {
    const std::string old = read_guest_file(path);
    if (old.contains(mark)) return;
    std::error_code ignored;
    std::filesystem::create_directories(path.parent_path(), ignored);
    const Fd file(::open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_CLOEXEC, 0644));
    const std::string added = (old.empty() || old.ends_with('\n') ? "" : "\n") + text;
    std::ignore = ::write(file.get(), added.data(), added.size());
}

}  // namespace

Trust::Trust() {
    for (const std::string& name : list_directory("/trust")) files_[name] = read_file("/trust/" + name);
    std::filesystem::remove_all("/trust");
}

/// Chromium keeps roots for each user. A database that exists is not touched.
void Trust::install_nss(const std::string& user) const {
    const std::optional<Account> account = find_account(user);
    if (!account || ::access(account->home.c_str(), F_OK) != 0) return;
    const Path directory = Path(account->home) / ".pki/nssdb";
    if (::access(directory.c_str(), F_OK) == 0) return;
    for (const Path& path : {directory.parent_path(), directory}) {
        if (::mkdir(path.c_str(), 0700) == 0) std::ignore = ::lchown(path.c_str(), account->uid, account->gid);
    }
    for (const char* name : {"cert9.db", "key4.db"}) {
        ensure(directory / name, files_.at(name), files_.at(name));
        std::ignore = ::lchown((directory / name).c_str(), account->uid, account->gid);
    }
}

void Trust::install() const {
    // Every DNS server leads to the gateway, so one that the user has chosen can stay.
    ensure("/etc/resolv.conf", "nameserver", std::string("nameserver ") + guest_network::router + "\n");
    // An image leaves this to its container's runtime.
    ensure("/etc/hosts", "localhost", "127.0.0.1\tlocalhost\n::1\tlocalhost\n");
    const std::string& pem = files_.at("berth.crt");
    for (const Path& path : {Path(certificate), Path(bundle), Path(bundle).replace_filename(files_.at("hashed-name"))})
        ensure(path, pem, pem);
    // Red Hat's places.
    for (const Path path : {"/etc/pki/ca-trust/source/anchors/berth.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
        if (::access(path.parent_path().c_str(), F_OK) == 0) ensure(path, pem, pem);
    }
    for (const char* user : {"root", "user"}) install_nss(user);
}

bool Trust::is_own_bundle(const Path& file) {
    return file == bundle && read_guest_file(bundle) == read_guest_file(certificate);
}

Environment Trust::variables() {
    Environment variables{{"NODE_EXTRA_CA_CERTS", certificate}};
    for (const char* name : {"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO",
                             "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"})
        variables[name] = bundle;
    return variables;
}

}  // namespace berth::guest
