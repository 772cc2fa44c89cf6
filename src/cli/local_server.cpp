#include "cli/local_server.hpp"

#include <thread>

#include "base/subprocess.hpp"
#include "cli/output.hpp"
#include "http/client.hpp"

namespace berth::cli {
namespace {

constexpr auto start_time = 70min;
constexpr std::int64_t max_log = 16 * mib;

Subprocess start_server(const Config& config, const DataDir& data) {
    if (std::filesystem::exists(data.log()) && std::cmp_greater(std::filesystem::file_size(data.log()), max_log)) {
        std::filesystem::rename(data.log(), data.log().string() + ".old");
    }
    const Fd log = open_file(data.log(), O_WRONLY | O_CREAT | O_APPEND);
    const SpawnOptions options{
        .argv = serve_command(config.flags), .descriptors = {-1, log.get(), log.get()}, .detached = true};
    note("starting the local server, which logs to " + data.log().string());
    return Subprocess::spawn(options);
}

/// A server that a command started beside the package's unit would keep the unit from starting.
bool is_left_to_systemd(const Config& config) {
    return !config.data_dir_chosen && std::filesystem::exists("/run/systemd/system") &&
           std::filesystem::exists("/etc/systemd/system/multi-user.target.wants/berth.service");
}

/// The last error that the server logged.
std::string cause_of_death(const DataDir& data) {
    const std::vector<std::string> lines = split(trim(read_file(data.log(), 4 * max_log)), '\n');
    constexpr std::string_view mark = "cannot start: ";
    for (auto line = lines.rbegin(); line != lines.rend() && !line->contains("listening on "); ++line) {
        const std::size_t at = line->find(mark);
        if (at != std::string::npos)
            return line->substr(at + mark.size(), line->size() - at - mark.size() - (line->starts_with('{') ? 2 : 0));
    }
    return lines.back();
}

/// What the server is doing, or nothing if it is ready.
std::optional<std::string> ask_readiness(http::Client& client, const std::string& url) {
    try {
        const http::Response response = client.send({.method = "GET", .url = url + "/readyz"});
        return response.status == 200 ? std::nullopt : std::optional(response.body);
    } catch (const Error&) {
        return "";
    }
}

}  // namespace

std::vector<std::string> serve_command(const Settings& flags) {
    std::vector<std::string> argv{program_directory() / "berth", "serve", "--any-port"};
    for (const auto& [name, value] : flags) argv.push_back(std::string("--").append(name).append("=").append(value));
    return argv;
}

ServerRecord ensure_local_server(const Config& config) {
    const DataDir data{config.data_dir};
    data.create();
    const bool is_unit = is_left_to_systemd(config);
    if (!data.running_server() && is_unit) {
        note("starting berth.service, which logs to `journalctl -u berth`");
        run_program({"/bin/systemctl", "start", "berth.service"}, after(2min));
    }
    std::optional<Subprocess> started;
    return await_server(data, [&]() -> const Subprocess& {
        if (is_unit) throw Error(Code::internal, "berth.service has ended; see `journalctl -u berth`");
        if (!started) started = start_server(config, data);
        return *started;
    });
}

ServerRecord await_server(const DataDir& data, const std::function<const Subprocess&()>& started) {
    http::Client client;
    std::string shown;
    for (const Deadline deadline = after(start_time); Clock::now() < deadline; std::this_thread::sleep_for(30ms)) {
        const std::optional<ServerRecord> server = data.running_server();
        if (!server && started().wait({}))
            throw Error(Code::internal, "the server did not start: " + cause_of_death(data));
        if (!server || server->url.empty()) continue;
        const std::optional<std::string> step = ask_readiness(client, server->url);
        if (!step) return *server;
        if (!step->empty() && std::exchange(shown, *step) != *step) note(*step);
    }
    throw Error(Code::service_unavailable, "the server is still not ready; see " + data.log().string());
}

}  // namespace berth::cli
