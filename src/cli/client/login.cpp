#include "cli/client/login.hpp"

#include "base/environment.hpp"

namespace berth::cli {
namespace {

constexpr int login_format = 1;

struct LoginFile {
    int format = 0;
    std::string url;
    std::string key;
    bool allow_plain_http = false;
};
BERTH_RECORD(LoginFile, format, url, key, allow_plain_http)

/// Empty for a user without a home.
Path login_path() {
    for (const auto& [variable, below] : {std::pair("XDG_CONFIG_HOME", "berth"), {"HOME", ".config/berth"}}) {
        const Path directory = environment_variable(variable);
        if (directory.is_absolute()) return directory / below / "login.json";
    }
    return {};
}

}  // namespace

std::optional<Endpoint> saved_login() {
    const Path path = login_path();
    if (::access(path.c_str(), F_OK) != 0) return std::nullopt;
    const std::string text = read_file(path, 64 * kib);
    LoginFile saved;
    try {
        saved = decode<LoginFile>(text);
    } catch (const Error&) {
        saved = {};
    }
    if (saved.format != login_format || saved.url.empty() || printable(saved.key, 4000) != saved.key)
        throw Error(Code::failed_precondition,
                    path.string() + " is damaged, or from a newer Berth: run `berth login` or `berth logout`");
    return Endpoint{saved.url, saved.key, saved.allow_plain_http};
}

Path save_login(const Endpoint& endpoint) {
    Path path = login_path();
    if (path.empty()) throw Error(Code::failed_precondition, "HOME is not set, so there is no place for the key");
    std::filesystem::create_directories(path.parent_path());
    replace_file(path, encode(LoginFile{login_format, endpoint.url, endpoint.key, endpoint.allow_plain_http}) + "\n");
    return path;
}

bool forget_login() { return !login_path().empty() && std::filesystem::remove(login_path()); }

}  // namespace berth::cli
