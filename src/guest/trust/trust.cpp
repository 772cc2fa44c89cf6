#include "guest/trust/trust.hpp"

#include <sys/fsuid.h>
#include <sys/stat.h>

#include <array>

#include "base/fs/files.hpp"
#include "base/scope_exit.hpp"
#include "guest/core/accounts.hpp"
#include "guest/core/addition.hpp"
#include "guest/core/disk_file.hpp"
#include "guest/trust/keystore.hpp"

namespace berth::guest {
namespace {

constexpr const char* bundle = "/etc/ssl/certs/ca-certificates.crt";

/// `update-ca-certificates` keeps what is here, and passes it on to Java.
constexpr const char* certificate = "/usr/local/share/ca-certificates/berth.crt";

/// Under /etc. Those of Chromium, Chrome, Chrome for Testing and Edge.
constexpr std::array chromium_policies{"chromium", "opt/chrome", "opt/chrome_for_testing", "opt/edge"};
constexpr auto chromium_programs =
    std::to_array<std::string_view>({"chromium", "chromium-browser", "chromium-headless-shell", "chrome",
                                     "chrome-headless-shell", "headless_shell", "msedge", "electron"});
constexpr auto firefox_programs = std::to_array<std::string_view>({"firefox", "firefox-bin", "firefox-esr"});

std::string base64_in(const std::string& pem) {
    std::string text;
    for (const std::string& line : split(pem, '\n')) text += line.starts_with('-') ? "" : line;
    return text;
}

void trust_in_java(const Path& program, const std::string& der) {
    for (const char* place : {"lib/security/cacerts", "jre/lib/security/cacerts"}) {
        std::error_code absent;
        const Path path = std::filesystem::canonical(program.parent_path().parent_path() / place, absent);
        if (!absent) rewrite_file(path, [&](const std::string& old) { return with_trusted_root(old, der); });
    }
}

/// Empty unless all can read the file, and only root can change it or the way to it.
std::string read_if_roots(const Path& file) {
    std::error_code absent;
    const Path real = std::filesystem::canonical(file, absent);
    Path part;
    for (const Path& name : real) {
        part /= name;
        struct stat status{};
        if (::lstat(part.c_str(), &status) != 0 || status.st_uid != 0 || (status.st_mode & 0026U) != S_IROTH) return "";
    }
    return read_guest_file(real);
}

/// The file in /etc takes the place of the one beside the program, so it starts as a copy of that.
std::optional<std::string> firefox_policy(const Path& program, std::string old) {
    if (old.contains(certificate)) return std::nullopt;
    if (old.empty()) old = read_if_roots(program.parent_path() / "distribution/policies.json");
    json::value document = old.empty() ? json::object() : parse_json(old);
    json::object& policies = document.as_object().emplace("policies", json::object()).first->value().as_object();
    policies.emplace("DisableEncryptedClientHello", true);
    json::object& certificates = policies.emplace("Certificates", json::object()).first->value().as_object();
    certificates.emplace("Install", json::array()).first->value().as_array().emplace_back(certificate);
    return to_text(document);
}

}  // namespace

Trust::Trust() {
    for (const std::string& name : list_directory("/trust")) files_[name] = read_file("/trust/" + name);
    std::filesystem::remove_all("/trust");
}

/// Chromium keeps roots for each user. A database that exists is not touched.
void Trust::install_nss(const Account& account) const {
    if (::access(account.home.c_str(), F_OK) != 0) return;
    // As the user, whose links root must not follow.
    ::setfsgid(account.gid);
    ::setfsuid(account.uid);
    const ScopeExit as_root([] {
        ::setfsuid(0);
        ::setfsgid(0);
    });
    const Path directory = Path(account.home) / ".pki/nssdb";
    const Addition addition(directory);
    ::mkdir(directory.parent_path().c_str(), 0700);
    if (::mkdir(directory.c_str(), 0700) != 0) return;
    for (const char* name : {"cert9.db", "key4.db"}) ensure_line(directory / name, files_.at(name), files_.at(name));
}

void Trust::install() const {
    const std::string& pem = files_.at("berth.crt");
    for (const Path& path : {Path(certificate), Path(bundle), Path(bundle).replace_filename(files_.at("hashed-name"))})
        ensure_line(path, pem, pem);
    // Red Hat's places.
    for (const Path path : {"/etc/pki/ca-trust/source/anchors/berth.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
        if (::access(path.parent_path().c_str(), F_OK) == 0) ensure_line(path, pem, pem);
    }
    for (const char* user : {"root", "user"}) {
        if (const std::optional<Account> account = find_account(user); account && account->home != "/")
            install_nss(*account);
    }
}

bool Trust::has_own_store(const Path& program) {
    const std::string name = program.filename();
    return name == "java" ||
           std::ranges::count(chromium_programs, name) + std::ranges::count(firefox_programs, name) != 0;
}

void Trust::install_for(const Path& program, uid_t user) const {
    const std::string base64 = base64_in(files_.at("berth.crt"));
    if (program.filename() == "java") return trust_in_java(program, from_base64(base64).value_or(""));
    if (std::ranges::count(firefox_programs, program.filename().native()) != 0) {
        // No policy turns its dummy ECH extension off.
        ensure_line("/etc/firefox/defaults/pref/berth.js", "", "pref(\"security.tls.ech.grease_probability\", 0);\n");
        std::filesystem::create_directories("/etc/firefox/policies");
        return rewrite_file("/etc/firefox/policies/policies.json", std::bind_front(firefox_policy, program));
    }

    // The gateway cannot tell a browser's dummy ECH extension from a real one.
    const json::object policy{{"EncryptedClientHelloEnabled", false},
                              {"CACertificates", json::array(1, json::value(base64))}};
    for (const char* browser : chromium_policies) {
        const Path path = Path("/etc") / browser / "policies/managed/berth.json";
        std::filesystem::create_directories(path.parent_path());
        rewrite_file(path, [&](const std::string& old) {
            return old.contains(base64) ? std::nullopt : std::optional(to_text(policy));
        });
    }
    // The headless shell and Electron read no policy.
    install_nss(require_account(std::to_string(user)));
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
