#include "api/native/process_output.hpp"

#include <array>

#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

namespace output = control::output;

/// How soon a client that has gone is noticed.
constexpr auto quiet_time = 1s;

constexpr std::size_t max_exec_stream = 16 * mib;
constexpr std::size_t max_exec_total = 512 * mib;

json::object location_of(const Sandbox& sandbox) {
    return {{"route_generation", sandbox.generation}, {"current_node_id", sandbox.placement.node_id}};
}

/// Turns a reader's events into the API's.
class Translator {
public:
    explicit Translator(const control::ProcessReader& reader) : reader_(reader) {}

    http::Event operator()(const output::Started& started) const {
        return typed_event("process_started", {{"process_id", reader_.process().str()}, {"pid", started.pid}});
    }

    /// By hand, to encode the bytes once and copy them no more.
    http::Event operator()(const output::Chunk& chunk) const {
        const std::string type = chunk.descriptor == 1 ? "stdout" : "stderr";
        std::string data =
            R"({"type":")" + type + R"(","seq":)" + std::to_string(chunk.sequence) + R"(,"data_base64":")";
        data.reserve(data.size() + (chunk.bytes().size() / 3 * 4) + 8);
        append_base64(data, chunk.bytes());
        return {type, chunk.sequence, std::move(data.append("\"}"))};
    }

    http::Event operator()(const channel::Gap& gap) {
        truncated_ = true;
        return typed_event("resync_required", {{"reason", "cursor_out_of_window"}, {"offset", gap.offset}},
                           gap.next - 1);
    }

    http::Event operator()(const Exit& exit) const {
        json::object fields{{"process_id", reader_.process().str()},
                            {"exit_code", exit.code},
                            {"status", name_of(exit.status)},
                            {"output_truncated", truncated_},
                            {"output_open", exit.output_open}};
        if (exit.signal) fields["signal"] = *exit.signal;
        add_usage(fields, exit);
        return typed_event("process_exited", std::move(fields));
    }

    http::Event operator()(output::Interrupted /*unused*/) const {
        return typed_event("backend_reconnecting",
                           {{"route_generation", reader_.sandbox().generation}, {"reason", "backend_restart"}});
    }

    http::Event operator()(output::Reconnected /*unused*/) const {
        return typed_event("backend_reconnected", location_of(reader_.sandbox()));
    }
    http::Event operator()(output::Quiet /*unused*/) const { return {}; }

private:
    const control::ProcessReader& reader_;
    bool truncated_ = false;
};

Task<> read_next(control::ProcessReader& reader, output::Event& next) {
    next = co_await reader.next(after(quiet_time));
}

}  // namespace

http::Event attached_event(const std::string& session_id, const Sandbox& sandbox) {
    json::object fields = location_of(sandbox);
    fields["session_id"] = session_id;
    return typed_event("attached", std::move(fields));
}

Task<> stream_failure(EventSink& sink, Error error) {
    const Reason reason = error.reason();
    std::string_view closing = reason == Reason::backend_restart ? "backend_reconnecting" : spell(reason);
    if (reason != Reason::backend_restart && reason != Reason::revoked) {
        json::object fields = data_plane_error(error);
        if (error.code() != Code::invalid_request) fields["code"] = "backend_stream_error";
        co_await sink.send_event(typed_event("error", std::move(fields)));
        closing = "error";
    }
    co_await sink.send_event(typed_event("closed", {{"reason", closing}}));
}

Task<> stream_output(EventSink& sink, control::ProcessReader& reader, std::string session_id) {
    Translator translator(reader);
    co_await sink.send_event(attached_event(session_id, reader.sandbox()));
    for (output::Event next; !std::holds_alternative<Exit>(next);) {
        if (const std::optional<Error> error = co_await attempt(read_next(reader, next)))
            co_return co_await stream_failure(sink, *error);
        if (!std::holds_alternative<output::Quiet>(next)) {
            co_await sink.send_event(std::visit(translator, next));
        } else if (!co_await sink.keep_alive()) {
            co_return;
        }
    }
    co_await sink.send_event(typed_event("closed", {{"reason", "backend_closed"}}));
}

Task<> collect_output(Call& call, control::ProcessReader& reader) {
    std::array<std::string, 2> streams;
    std::size_t& total = call.services().exec_output_bytes;
    std::size_t kept = 0;
    const ScopeExit give_back([&] { total -= kept; });
    std::uint64_t written = 0;
    output::Event next;
    while (!std::holds_alternative<Exit>(next)) {
        next = co_await reader.next(after(quiet_time));
        if (const auto* gap = std::get_if<channel::Gap>(&next)) written = std::max<std::uint64_t>(written, gap->offset);
        if (const auto* chunk = std::get_if<output::Chunk>(&next)) {
            std::string& stream = streams.at(chunk->descriptor - 1);
            // The first 64 KiB are always kept, so that small commands never suffer for large ones.
            const bool crowded = total >= max_exec_total && kept >= 64 * kib;
            const std::string_view part = chunk->bytes().substr(0, crowded ? 0 : max_exec_stream - stream.size());
            stream += part;
            kept += part.size();
            total += part.size();
            written += chunk->bytes().size();
        }
        if (call.client_gone()) throw Error(Code::invalid_request, "the client closed its side of the connection");
    }
    const Exit& exit = std::get<Exit>(next);
    json::object fields{{"process_id", reader.process().str()},
                        {"exit_code", exit.code},
                        {"status", name_of(exit.status)},
                        {"output_open", exit.output_open},
                        {"dropped_bytes", written - kept}};
    add_usage(fields, exit);
    std::string body = to_text(fields);
    body.reserve(body.size() + (kept / 3 * 4) + 64);
    body.back() = ',';
    append_base64(body.append(R"("stdout_base64":")"), std::exchange(streams[0], {}));
    append_base64(body.append(R"(","stderr_base64":")"), std::exchange(streams[1], {}));
    co_await call.reply_text(200, "application/json", std::move(body.append("\"}")));
}

}  // namespace berth::api
