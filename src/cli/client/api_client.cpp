#include "cli/client/api_client.hpp"

#include <condition_variable>
#include <future>
#include <thread>

#include "archive/reader.hpp"
#include "cli/client/local_server.hpp"
#include "cli/client/login.hpp"
#include "cli/terminal/output.hpp"
#include "model/network/host_name.hpp"

namespace berth::cli {
namespace {

/// Long enough for a server to restart.
constexpr auto reconnect_time = 30s;

http::Headers prefer_wait() { return {{"Prefer", "wait=30"}}; }

/// A create waits while the server builds one of its own templates. This prints how that goes, and waits with it.
void show_build_progress(const std::stop_token& stop, const Endpoint& endpoint, const std::string& name) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never_notified;
    ApiClient client(endpoint);
    const std::string lead = "building the template " + name + ": ";
    for (std::string shown; !never_notified.wait_for(lock, stop, 2s, [&] { return stop.stop_requested(); });) {
        try {
            const json::object found =
                client.call("GET", "/v1/templates/" + percent_encode(name), nullptr, {}, 5s).as_object();
            if (!found.contains("build_progress")) return;
            const std::string line(trim(cell(found.at("build_progress"))));
            if (std::exchange(shown, line) != line) note(lead + line);
        } catch (const std::exception&) {
            return;  // The create itself reports what is wrong.
        }
    }
}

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

std::string there_is_no(const std::string& noun, const std::string& reference, const std::string& lister) {
    return "there is no " + noun + " " + quote(reference) + "; see `" + lister + "`";
}

/// Throws if its key would cross a network unencrypted, without the user's consent.
Endpoint checked(Endpoint endpoint) {
    if (endpoint.allow_plain_http || !endpoint.url.starts_with("http://")) return endpoint;
    const Authority host = Authority::parse(split(endpoint.url, '/').at(2)).value_or(Authority());
    // To a client, the address of all interfaces means this host.
    if (host.is_loopback() || host.address == Address()) return endpoint;
    throw Error(Code::invalid_request,
                "the key would travel to " + endpoint.url +
                    " unencrypted: use https://, or on a network that you trust, --allow-plain-http");
}

}  // namespace

std::string only_one(const std::vector<std::string>& ids, const std::string& reference, const std::string& if_none) {
    if (ids.empty()) throw Error(Code::not_found, if_none);
    if (ids.size() > 1) throw Error(Code::conflict, quote(reference) + " could be any of " + join(ids, ", "));
    return ids[0];
}

Error error_from(const json::value& body) {
    Error::Details details;
    const json::value given = body.as_object().contains("details") ? body.at("details") : json::array();
    if (const json::array* pairs = given.if_array()) {
        for (const json::value& pair : *pairs) details.emplace_back(cell(pair.at("key")), cell(pair.at("value")));
    } else {
        for (const auto& [key, value] : given.as_object()) details.emplace_back(key, cell(value));
    }
    Reason reason = Reason::none;
    if (const auto found = std::ranges::find(details, "reason", &Error::Details::value_type::first);
        found != details.end()) {
        reason = reason_spelt(found->second);
        details.erase(found);
    }
    return {code_named(cell(body.at("code"))), cell(body.at("message")), reason, details};
}

void require_success(const json::object& accepted) {
    const json::value& operation = accepted.at("operation");
    if (operation.at("state") == "succeeded") return;
    throw Error(code_named(cell(operation.at("terminal_error_code"))),
                cell(operation.at("terminal_error").at("message")));
}

Endpoint Endpoint::of(const server::Config& config) {
    if (printable(config.token, 4000) != config.token)
        throw Error(Code::unauthorized, "BERTH_TOKEN has characters that no key has");
    if (!config.url.empty() && !config.token.empty())
        return checked({config.url, config.token, config.allow_plain_http});
    const std::optional<Endpoint> saved = config.url.empty() && config.data_dir_chosen ? std::nullopt : saved_login();
    // A saved key goes only to the server that it was saved for.
    if (saved && (config.url.empty() || config.url == saved->url))
        return checked({saved->url, config.token.empty() ? saved->key : config.token,
                        saved->allow_plain_http || config.allow_plain_http});
    if (!config.url.empty())
        throw Error(Code::unauthorized, "set BERTH_TOKEN to an API key of " + config.url + ", or run `berth login`");
    const server::ServerRecord server = ensure_local_server(config);
    return {server.url, config.token.empty() ? std::string(trim(read_file(config.admin_token))) : config.token};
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
    for (const Deadline deadline = after(reconnect_time);; std::this_thread::sleep_for(500ms)) {
        try {
            return body_of(send(request));
        } catch (const Error& error) {
            // Such a request has had no effect.
            if (!error.is(Reason::request_rate) || Clock::now() > deadline) throw;
        }
    }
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
    return await_operation(call(method, path, body, prefer_wait()).as_object());
}

json::object ApiClient::await_room(const std::string& path, const json::value& body, Millis queue_timeout) {
    if (queue_timeout == Millis::zero()) return await("POST", path, body);
    const auto waiting = [&](Millis time) { return path + "?queue_timeout=" + format_duration(time); };
    const Millis in_silence = std::min<Millis>(queue_timeout, 1s);
    try {
        return await("POST", waiting(in_silence), body);
    } catch (const Error& error) {
        if (error.detail("waited").empty() || in_silence == queue_timeout) throw;
        note("waiting up to " + format_duration(queue_timeout) + " for room: " + error.what());
    }
    ScopeExit wait = on_wait ? on_wait() : ScopeExit();
    const auto patience = std::chrono::ceil<std::chrono::seconds>(queue_timeout) + 1min;
    json::value accepted = call("POST", waiting(queue_timeout - in_silence), body, {}, patience);
    wait.run();
    return await_operation(std::move(accepted.as_object()));
}

json::object ApiClient::await_operation(json::object accepted) {
    for (Deadline give_up = after(reconnect_time); !accepted.contains("operation");) {
        try {
            json::value operation =
                call("GET", "/v1/operations/" + cell(accepted.at("operation_id")), nullptr, prefer_wait());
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

json::object ApiClient::create_sandbox(json::object body, Millis queue_timeout) {
    if (!body["snapshot"].is_null()) body["snapshot"] = snapshot_id(cell(body["snapshot"]));
    for (json::value& mount : body.emplace("volume_mounts", json::array()).first->value().as_array())
        mount.at("volume_id") = volume_id(cell(mount.at("volume_id")));
    // The API allows it, but then the name would serve for neither.
    for (const json::value& other : body["name"].is_null() ? json::array() : list("/v1/sandboxes")) {
        if (other.at("name") != body["name"]) continue;
        throw Error(Code::conflict,
                    "sandbox " + cell(other.at("id")) + " has the name " + quote(cell(body["name"])) + " already");
    }
    std::jthread progress;
    if (const json::value& name = body["template"]; name.is_string())
        progress = std::jthread(show_build_progress, endpoint_, split(cell(name), ':')[0]);
    return await_room("/v1/sandboxes", body, queue_timeout);
}

void ApiClient::stream(const std::string& path, http::Headers headers,
                       const std::function<void(const http::Event&)>& on_event, Deadline deadline) {
    http::EventParser parser;
    const auto on_data = [&](std::string_view bytes) {
        if (Clock::now() > deadline) throw Error(Code::request_timeout, "the stream did not end in time");
        for (const http::Event& event : parser.feed(bytes)) on_event(event);
    };
    const http::Response response = send({"GET", path, std::move(headers), std::nullopt, 6min, on_data});
    if (response.status >= 300) body_of(response);
}

std::string ApiClient::read(const std::string& path, const json::value& body) {
    http::Response response = send({"POST", path, {{"Content-Type", "application/json"}}, to_text(body), 6min});
    if (response.status >= 300) body_of(response);
    return std::move(response.body);
}

json::value ApiClient::upload(const std::string& method, const std::string& path,
                              const std::function<void(const Writer&)>& produce) {
    Pipe pipe = make_pipe();
    std::future<void> producer = std::async(std::launch::async, [&] {
        const Fd end = std::move(pipe.write);
        produce([&](std::string_view bytes) { write_all(end, bytes); });
    });
    // Closed before the producer is waited for, which it so ends.
    const Fd end = std::move(pipe.read);
    http::ClientRequest request{method, path, {{"Content-Type", "application/octet-stream"}}, std::nullopt, 11min};
    request.read_body = [&](std::span<char> buffer) {
        const std::size_t count = check(::read(end.get(), buffer.data(), buffer.size()), "read");
        if (count == 0 && producer.valid()) producer.get();
        return count;
    };
    return body_of(send(std::move(request)));
}

void ApiClient::download(const std::string& path, const std::function<void(const Reader&)>& consume) {
    Pipe pipe = make_pipe();
    std::future<void> consumer = std::async(std::launch::async, [&] {
        const Reader reader = tar::source_of(std::move(pipe.read));
        consume(reader);
        while (!reader().empty()) {
        }
    });
    Fd end = std::move(pipe.write);
    const auto on_data = [&](std::string_view bytes) {
        try {
            write_all(end, bytes);
        } catch (const Error&) {
            consumer.get();
            throw;
        }
    };
    const http::Response response = send({"GET", path, {{"TE", "trailers"}}, std::nullopt, 6min, on_data});
    end.reset();
    if (response.status >= 300) body_of(response);
    if (!response.headers.empty()) throw Error(Code::internal, response.headers[0].second);
    consumer.get();
}

Task<std::unique_ptr<http::WebSocket>> ApiClient::attach(const json::value& session, std::string query) const {
    const json::value& given = session.at("attach");
    http::Response refusal;
    auto socket = co_await http::WebSocket::connect(endpoint_.url + cell(given.at("url")) + "?" + query,
                                                    {{"Authorization", "Bearer " + cell(given.at("token"))}}, refusal);
    if (!socket) body_of(refusal);
    co_return socket;
}

std::string ApiClient::volume_id(const std::string& reference) {
    if (VolumeId::try_parse(reference)) return reference;
    std::vector<std::string> found;
    for (const json::value& volume : volumes()) {
        if (volume.at("name") == json::string(reference)) found.push_back(cell(volume.at("id")));
    }
    return only_one(found, reference, there_is_no("volume", reference, "berth volume ls"));
}

json::array ApiClient::volumes() {
    json::array all;
    for (std::string cursor;;) {
        const json::value page = call("GET", "/v1/volumes?limit=1000" + cursor);
        all.insert(all.end(), page.at("volumes").as_array().begin(), page.at("volumes").as_array().end());
        if (page.at("next_after").is_null()) return all;
        cursor = "&after=" + cell(page.at("next_after"));
    }
}

std::string ApiClient::sandbox_id(const std::string& reference) {
    if (const std::optional<SandboxId> id = sandbox_id_in(reference)) return id->str();
    std::vector<std::string> by_name;
    std::vector<std::string> by_part;
    for (const json::value& sandbox : list("/v1/sandboxes")) {
        const std::string id = cell(sandbox.at("id"));
        if (sandbox.at("name") == json::string(reference)) by_name.push_back(id);
        if (reference.size() >= 6 &&
            (id.starts_with(reference) || id.starts_with("sbx_" + reference) || id.ends_with(reference)))
            by_part.push_back(id);
    }
    return only_one(by_name.empty() ? by_part : by_name, reference, there_is_no("sandbox", reference, "berth ls"));
}

std::string ApiClient::snapshot_id(const std::string& reference) {
    if (SnapshotId::try_parse(reference)) return reference;
    std::vector<std::string> found;
    for (const json::value& snapshot : list("/v1/snapshots?label=" + percent_encode(reference))) {
        if (snapshot.at("label") == json::string(reference)) found.push_back(cell(snapshot.at("id")));
    }
    return only_one(found, reference, there_is_no("snapshot", reference, "berth snapshot ls"));
}

}  // namespace berth::cli
