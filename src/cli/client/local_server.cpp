#include "cli/client/local_server.hpp"

#include <thread>

#include "base/process/subprocess.hpp"
#include "cli/terminal/output.hpp"
#include "http/client.hpp"

namespace berth::cli {
namespace {

constexpr auto start_time = 70min;

/// Longer than a server that is shutting down takes to end.
constexpr auto silence_time = 30s;
constexpr std::int64_t max_log = 16 * mib;

Subprocess start_server(const server::Config& config, const server::DataDir& data) {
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
bool is_left_to_systemd(const server::Config& config) {
    return !config.data_dir_chosen && std::filesystem::exists("/run/systemd/system") &&
           std::filesystem::exists("/etc/systemd/system/multi-user.target.wants/berth.service");
}

/// The last error that the server logged.
std::string cause_of_death(const server::DataDir& data) {
    const std::vector<std::string> lines = split(trim(read_file(data.log(), 4 * max_log)), '\n');
    constexpr std::string_view mark = "cannot start: ";
    for (auto line = lines.rbegin(); line != lines.rend() && !line->contains("listening on "); ++line) {
        const std::size_t at = line->find(mark);
        if (at != std::string::npos)
            return line->substr(at + mark.size(), line->size() - at - mark.size() - (line->starts_with('{') ? 2 : 0));
    }
    return lines.back();
}

/// Asks a server what it is doing, and does not wait in silence for one that cannot be reached.
class ReadinessProbe {
public:
    /// Nothing if the server is ready, and an empty line if it has not answered.
    std::optional<std::string> ask(const server::ServerRecord& server) {
        try {
            const http::Response response =
                client_.send({.method = "GET", .url = server.url + "/readyz", .patience = 2s});
            silent_since_.reset();
            return response.status == 200 ? std::nullopt : std::optional(response.body);
        } catch (const Error& error) {
            const Clock::duration silence = Clock::now() - *(silent_since_ = silent_since_.value_or(Clock::now()));
            const std::string who = "the server, process " + std::to_string(server.pid) + ", at " + server.url;
            if (silence > silence_time)
                throw Error(Code::service_unavailable, "cannot reach " + who + ": " + error.what() +
                                                           ". It may be stopped, or in another network namespace; "
                                                           "SIGTERM ends it and leaves its sandboxes running");
            return silence > 2s ? "waiting for " + who : "";
        }
    }

private:
    http::Client client_;
    std::optional<Clock::time_point> silent_since_;
};

}  // namespace

std::vector<std::string> serve_command(const server::Settings& flags) {
    std::vector<std::string> argv{program_directory() / "berth", "serve", "--any-port"};
    for (const auto& [name, value] : flags) argv.push_back(std::string("--").append(name).append("=").append(value));
    return argv;
}

server::ServerRecord ensure_local_server(const server::Config& config) {
    const server::DataDir data{config.data_dir};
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

server::ServerRecord await_server(const server::DataDir& data, const std::function<const Subprocess&()>& started) {
    ReadinessProbe probe;
    std::string shown;
    for (const Deadline deadline = after(start_time); Clock::now() < deadline; std::this_thread::sleep_for(30ms)) {
        const std::optional<server::ServerRecord> server = data.running_server();
        if (!server && started().wait({}))
            throw Error(Code::internal, "the server did not start: " + cause_of_death(data));
        if (!server || server->url.empty()) continue;
        const std::optional<std::string> step = probe.ask(*server);
        if (!step) return *server;
        if (!step->empty() && std::exchange(shown, *step) != *step) note(*step);
    }
    throw Error(Code::service_unavailable, "the server is still not ready; see " + data.log().string());
}

}  // namespace berth::cli
