#include "cli/api_client.hpp"

#include <thread>

#include "cli/local_server.hpp"
#include "cli/output.hpp"

namespace berth::cli {
namespace {

/// Long enough for a server to restart.
constexpr auto reconnect_time = 30s;

json::value body_of(const http::Response& response) {
    json::value body;
    try {
        if (response.status != 204) body = parse_json(response.body);
    } catch (const Error&) {
        throw Error(Code::internal, "the server answered " + std::to_string(response.status) + " with " +
                                        quote(response.body) + ": is it Berth?");
    }
    if (response.status < 300) return body;
    throw error_from(body.as_object().contains("error") ? body.at("error") : body);
}

std::string only_one(const std::vector<std::string>& found, const std::string& noun, const std::string& reference,
                     const std::string& lister) {
    if (found.empty())
        throw Error(Code::not_found, "there is no " + noun + " " + quote(reference) + "; see `" + lister + "`");
    if (found.size() > 1) throw Error(Code::conflict, quote(reference) + " could be any of " + join(found, ", "));
    return found[0];
}

}  // namespace

Error error_from(const json::value& body) {
    Error::Details details;
    const json::value given = body.as_object().contains("details") ? body.at("details") : json::array();
    if (const json::array* pairs = given.if_array()) {
        for (const json::value& pair : *pairs) details.emplace_back(cell(pair.at("key")), cell(pair.at("value")));
    } else {
        for (const auto& [key, value] : given.as_object()) details.emplace_back(key, cell(value));
    }
    return {code_named(cell(body.at("code"))), cell(body.at("message")), details};
}

void require_success(const json::object& accepted) {
    const json::value& operation = accepted.at("operation");
    if (operation.at("state") == "succeeded") return;
    throw Error(code_named(cell(operation.at("terminal_error_code"))),
                cell(operation.at("terminal_error").at("message")));
}

Endpoint Endpoint::of(const Config& config) {
    if (!config.url.empty()) {
        if (config.token.empty()) throw Error(Code::unauthorized, "set BERTH_TOKEN to an API key of " + config.url);
        if (printable(config.token, 4000) != config.token)
            throw Error(Code::unauthorized, "BERTH_TOKEN has characters that no key has");
        return {config.url, config.token};
    }
    const ServerRecord server = ensure_local_server(config);
    return {server.url, std::string(trim(read_file(DataDir{config.data_dir}.token())))};
}

http::Response ApiClient::send(http::ClientRequest request) {
    request.url.insert(0, endpoint_.url);
    if (std::ranges::count(request.headers, "Authorization", &http::Headers::value_type::first) == 0) {
        request.headers.emplace_back("Authorization", "Bearer " + endpoint_.key);
    }
    return client_.send(request);
}

json::value ApiClient::call(const std::string& method, const std::string& path, const json::value& body,
                            http::Headers headers, std::chrono::seconds patience) {
    http::ClientRequest request{method, path, std::move(headers), std::nullopt, patience};
    if (!body.is_null()) {
        request.body = to_text(body);
        request.headers.emplace_back("Content-Type", "application/json");
    }
    return body_of(send(std::move(request)));
}

json::array ApiClient::list(const std::string& path, std::size_t most) {
    json::array all;
    const std::string first_page = path + (path.contains('?') ? "&limit=1000" : "?limit=1000");
    for (std::string cursor;;) {
        json::value page = call("GET", first_page + cursor);
        for (json::value& item : page.at("data").as_array()) all.push_back(std::move(item));
        all.resize(std::min(all.size(), most));
        if (page.at("next_cursor").is_null() || all.size() == most) return all;
        cursor = "&cursor=" + cell(page.at("next_cursor"));
    }
}

json::object ApiClient::await(const std::string& method, const std::string& path, const json::value& body) {
    const http::Headers wait{{"Prefer", "wait=30"}};
    json::object accepted = call(method, path, body, wait).as_object();
    for (Deadline give_up = after(reconnect_time); !accepted.contains("operation");) {
        try {
            json::value operation = call("GET", "/v1/operations/" + cell(accepted.at("operation_id")), nullptr, wait);
            if (!operation.at("completed_at").is_null()) accepted["operation"] = std::move(operation);
            give_up = after(reconnect_time);
        } catch (const Error& error) {
            if (error.code() != Code::service_unavailable || Clock::now() > give_up) throw;
            std::this_thread::sleep_for(200ms);
        }
    }
    return accepted;
}

json::object ApiClient::perform(const std::string& method, const std::string& path, const json::value& body) {
    json::object accepted = await(method, path, body);
    require_success(accepted);
    return accepted;
}

json::object ApiClient::create_sandbox(json::object body) {
    if (!body["snapshot"].is_null()) body["snapshot"] = snapshot_id(cell(body["snapshot"]));
    // The API allows it, but then the name would serve for neither.
    for (const json::value& other : body["name"].is_null() ? json::array() : list("/v1/sandboxes")) {
        if (other.at("name") != body["name"]) continue;
        throw Error(Code::conflict,
                    "sandbox " + cell(other.at("id")) + " has the name " + quote(cell(body["name"])) + " already");
    }
    return await("POST", "/v1/sandboxes", body);
}

void ApiClient::stream(const std::string& path, http::Headers headers,
                       const std::function<void(const http::Event&)>& on_event) {
    http::EventParser parser;
    const auto on_data = [&](std::string_view bytes) {
        for (const http::Event& event : parser.feed(bytes)) on_event(event);
    };
    const http::Response response = send({"GET", path, std::move(headers), std::nullopt, 6min, on_data});
    if (response.status >= 300) body_of(response);
}

std::string ApiClient::sandbox_path(const std::string& reference) {
    const std::string prefix = "/v1/sandboxes/";
    if (SandboxId::try_parse(reference)) return prefix + reference;
    std::vector<std::string> by_name;
    std::vector<std::string> by_part;
    for (const json::value& sandbox : list("/v1/sandboxes")) {
        const std::string id = cell(sandbox.at("id"));
        if (sandbox.at("name") == json::string(reference)) by_name.push_back(id);
        if (reference.size() >= 6 &&
            (id.starts_with(reference) || id.starts_with("sbx_" + reference) || id.ends_with(reference)))
            by_part.push_back(id);
    }
    return prefix + only_one(by_name.empty() ? by_part : by_name, "sandbox", reference, "berth ls");
}

std::string ApiClient::snapshot_id(const std::string& reference) {
    if (SnapshotId::try_parse(reference)) return reference;
    std::vector<std::string> found;
    for (const json::value& snapshot : list("/v1/snapshots")) {
        if (snapshot.at("label") == json::string(reference)) found.push_back(cell(snapshot.at("id")));
    }
    return only_one(found, "snapshot", reference, "berth snapshot ls");
}

}  // namespace berth::cli
