// `berth template builds` and `berth template logs`.
#include "cli/commands/templates/builds.hpp"

#include <thread>

#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "model/templates/template_ref.hpp"

namespace berth::cli {
namespace {

constexpr const char* builds_path = "/admin/api/v1/builds";

std::string builds_of(const std::optional<std::string>& name) {
    return builds_path + (name ? "?template=" + percent_encode(*name) : "");
}

/// By its id, or the newest of a template.
json::value find_build(ApiClient& client, const std::string& reference) {
    std::string id = reference;
    if (!BuildId::try_parse(reference)) {
        const json::array newest = client.list(builds_of(TemplateRef::parse(reference).name), 1);
        if (newest.empty())
            throw Error(Code::not_found, "there is no build of " + quote(reference) + "; see `berth template builds`");
        id = cell(newest[0].at("job_id"));
    }
    return client.call("GET", std::string(builds_path) + "/" + id);
}

}  // namespace

json::value follow_build(ApiClient& client, const std::string& path,
                         const std::function<void(const json::value&)>& on_line) {
    json::value ended;
    std::int64_t last = 0;
    for (Deadline give_up = after(60s); ended.is_null();) {
        try {
            client.stream(path + "/logs", {{"Accept", "text/event-stream"}, {"Last-Event-ID", std::to_string(last)}},
                          [&](const http::Event& event) {
                              json::value data = parse_json(event.data);
                              give_up = never;
                              last = event.id.value_or(last);
                              if (event.name == "ended")
                                  ended = std::move(data);
                              else
                                  on_line(data);
                          });
        } catch (const Error& error) {
            give_up = std::min(give_up, after(60s));
            if (error.code() != Code::service_unavailable || Clock::now() > give_up) throw;
            std::this_thread::sleep_for(200ms);
        }
    }
    return ended;
}

std::string text_of_line(const json::value& line) { return printable(cell(line.at("text")), 8000) + "\n"; }

int list_builds(const Invocation& call, const std::optional<std::string>& name) {
    return print_items(call.json, ApiClient(Endpoint::of(call.config)).list(builds_of(name)),
                       {{"ID", "/job_id"},
                        {"TEMPLATE", "/template_name"},
                        {"STATE", "/state"},
                        {"RUN", "/steps_run"},
                        {"CACHED", "/steps_cached"},
                        {"CREATED", "/created_at"}});
}

int show_build_log(const Invocation& call, const std::string& reference, const BuildLogOptions& options) {
    ApiClient client(Endpoint::of(call.config));
    const json::value build = find_build(client, reference);
    if (options.source) {
        if (build.at("source").is_null()) throw Error(Code::not_found, "the build's source was not kept");
        call.json ? print_json(build) : write_output(STDOUT_FILENO, build.at("source").as_string());
        return 0;
    }
    const std::string path =
        "/admin/api/v1/templates/" + cell(build.at("template_name")) + "/builds/" + cell(build.at("job_id"));
    const auto print = [&](const json::value& line) {
        write_output(STDOUT_FILENO, call.json ? to_text(line) + "\n" : text_of_line(line));
    };
    if (options.follow) return follow_build(client, path, print).at("state") == "succeeded" ? 0 : 1;
    for (const json::value& line : client.list(path + "/logs")) print(line);
    return 0;
}

}  // namespace berth::cli
