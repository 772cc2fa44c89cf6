#include "api/native/attachment.hpp"

#include <csignal>
#include <cstring>
#include <deque>

#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"
#include "api/native/process_output.hpp"
#include "http/websocket.hpp"
#include "model/signals.hpp"

namespace berth::api {
namespace {

constexpr auto first_frame_time = 5s;
constexpr std::size_t max_queued_input = 2 * mib;

Error frame_error(Reason reason, const std::string& message) { return {Code::invalid_request, message, reason}; }

int read_signal(const Field& field) {
    if (!field || !field.raw().is_string()) return static_cast<int>(field.integer(1, 64));
    if (const std::optional<int> number = signal_named(field.text(16))) return *number;
    throw field.invalid("names no signal");
}

class Attachment final : public EventSink {
public:
    explicit Attachment(Call& call) : call_(call), control_(call.control()) {}

    Task<> run(std::optional<std::string> token) {
        after_ = parse_integer(call_.query("after").value_or(std::to_string(call_.last_event_id()))).value_or(-1);
        if (after_ < 0) throw invalid_field("after", "must be a whole number");
        half_close_ = call_.query_flag("half_close", false);
        take_over_ = call_.query_flag("take_over", false);
        if (token) co_await connect(*token);
        socket_ = co_await http::WebSocket::accept(
            call_.exchange(), std::string(trim(split(call_.header("sec-websocket-protocol").value_or(""), ',')[0])));
        if (const std::optional<Error> error = token ? std::nullopt : co_await attempt(await_token())) {
            co_await report(*error, "invalid_token");
            co_return co_await socket_->close(1s);
        }
        socket_->set_limit(http::WebSocket::max_message);
        co_await both(both(speak(), listen()), both(pass_input(), heed_revocation()));
    }

    Task<> send_event(http::Event event) override {
        if (ended_ || socket_->closed()) throw Error(Code::invalid_request, "the client has gone");
        started_ = started_ || event.name == "process_started";
        changed_.notify_all();
        co_await socket_->send(std::move(event.data));
    }

    Task<bool> keep_alive() override {
        co_await socket_->keep_alive();
        co_return !ended_ && !socket_->closed();
    }

private:
    struct Input {
        json::value seq;
        channel::WriteInput write;
    };

    Task<> await_token() {
        socket_->set_limit(4 * kib);
        const std::optional<http::WebSocket::Message> first = co_await socket_->read(after(first_frame_time));
        if (!first) throw frame_error(Reason::attach_deadline_exceeded, "no attach frame came within 5 s");
        std::string token;
        try {
            const json::value value = parse_untrusted_json(first->data);
            const Field frame(&value, "");
            frame["type"].one_of({"attach"});
            token = frame["token"].text(256);
        } catch (const Error& error) {
            throw frame_error(Reason::attach_frame_invalid,
                              std::string("the first frame must attach: ") + error.what());
        }
        co_await connect(std::move(token));
    }

    Task<> connect(std::string token) {
        session_ = co_await authorize_session(call_, std::move(token));
        guard_ = std::make_unique<control::Sessions::Guard>(control_.sessions(), session_.id, session_.key_id);
        if (session_.port != 0) {
            tunnel_ = co_await control_.guests().open_port({session_.org}, session_.sandbox, session_.port);
            co_return co_await control_.sessions().note_attached(session_);
        }
        claim_ = co_await control_.sessions().claim(session_.id, take_over_);
        if (!claim_) throw Error(Code::conflict, "the session is attached already", Reason::session_already_attached);
        if (session_.runs_command()) {
            reader_ = co_await control_.commands().attach(session_, after_);
        } else {
            co_await watch_.emplace(control_.guests(), control_.sessions(), session_).connect();
            co_await control_.sessions().note_attached(session_);
        }
    }

    Task<> report(const Error& error, const std::string& if_unauthorized = "unauthorized", json::value seq = nullptr) {
        json::object fields = data_plane_error(error);
        if (!error.is(Reason::none)) fields["code"] = spell(error.reason());
        if (error.code() == Code::unauthorized) fields["code"] = if_unauthorized;
        if (!seq.is_null()) fields["seq"] = std::move(seq);
        co_await socket_->send(typed_event("error", std::move(fields)).data);
    }

    void end() {
        ended_ = true;
        if (claim_) claim_->release();
        changed_.notify_all();
    }

    Task<> speak() {
        const std::string id = session_.public_id();
        if (reader_) co_await attempt(stream_output(*this, *reader_, id));
        if (watch_) co_await attempt(stream_changes(*this, *watch_, id));
        if (const auto error = tunnel_ ? co_await attempt(pass_output(*tunnel_)) : std::nullopt)
            co_await attempt(stream_failure(*this, *error));
        end();
        co_await socket_->close();
    }

    Task<> pass_output(channel::Conduit& tunnel) {
        co_await send_event(
            attached_event(session_.public_id(), co_await control_.sandboxes().get({session_.org}, session_.sandbox)));
        for (bool open = true; !ended_;) {
            co_await guard_->check();
            std::optional<channel::Frame> frame = co_await tunnel.read(after(1s));
            if (!frame) {
                co_await socket_->keep_alive();
            } else if (frame->type == channel::FrameType::data) {
                co_await socket_->send(std::move(frame->payload), true);
            } else if (frame->type == channel::FrameType::event && half_close_ && std::exchange(open, false)) {
                co_await send_event(typed_event("eof", {}));
            } else {
                co_return co_await send_event(typed_event("closed", {{"reason", "backend_closed"}}));
            }
        }
        // What the client sent before it left may still be on its way.
        tunnel.end_input();
        for (const Deadline deadline = after(channel::Conduit::patience); Clock::now() < deadline;) {
            if ((co_await tunnel.read(deadline)).value_or(channel::Frame()).type == channel::FrameType::close) break;
        }
    }

    Task<> listen() {
        const ScopeExit leave([this] { end(); });
        while (std::optional<http::WebSocket::Message> message = co_await socket_->read(never)) {
            json::value seq;
            if (const std::optional<Error> error = co_await attempt(handle(std::move(*message), seq)))
                co_await report(*error, "unauthorized", std::move(seq));
            co_await changed_.wait_until([this] { return ended_ || queued_ < max_queued_input; }, never);
        }
    }

    /// Sets `seq` as soon as it is known, so that an error can name its frame.
    Task<> handle(http::WebSocket::Message message, json::value& seq) {
        if (message.binary && !tunnel_)
            throw frame_error(Reason::binary_client_frames_not_supported, "send JSON text frames");
        if (message.binary && tunnel_) {
            co_await guard_->check();
            if (tunnel_) co_await tunnel_->write(message.data, [this] { return !ended_ && !socket_->closed(); });
            co_return;
        }
        const json::value value = parse_untrusted_json(message.data);
        const Field frame(&value, "");
        seq = to_json(frame["seq"].optional_integer(0, std::numeric_limits<std::int64_t>::max()));
        const std::string type =
            frame["type"].one_of({"input", "signal", "close_stdin", "heartbeat", "resize", "close"});
        if (type == "close") {
            co_await send_event(typed_event("closed", {{"reason", "client_closed"}}));
            end();
            co_return co_await socket_->close();
        }
        co_await guard_->check();
        if (type == "close_stdin" && tunnel_) {
            tunnel_->end_input();
        } else if (type != "heartbeat") {
            co_return co_await control_process(type, frame, seq);
        }
        co_await send_event(typed_event("control_accepted", {{"seq", seq}}));
    }

    Task<> control_process(const std::string& type, const Field& frame, json::value seq) {
        if (!reader_) throw frame_error(Reason::process_not_started, "the session has no process");
        if (type == "input" || type == "close_stdin") {
            Input input{std::move(seq), {.process = session_.id.str(), .close = type != "input"}};
            if (type == "input") input.write.data = read_bytes(frame["data_base64"], mib);
            input.write.offset = frame["offset"].optional_integer(0, 1LL << 53);
            queued_ += input.write.data.value.size() + kib;
            queue_.push_back(std::move(input));
            co_return changed_.notify_all();
        }
        co_await changed_.wait_until([this] { return started_ || ended_; }, never);
        if (type == "signal") {
            co_await control_.commands().signal({session_.org}, session_.sandbox, session_.id,
                                                read_signal(frame["signal"]));
            co_return co_await send_event(typed_event("control_accepted", {{"seq", std::move(seq)}}));
        }
        if (!session_.command.pty) throw frame_error(Reason::resize_not_supported, "the process has no terminal");
        TerminalSize size;
        try {
            size = read_terminal_size(frame);
        } catch (const Error& error) {
            throw frame_error(Reason::invalid_resize, error.what());
        }
        co_await control_.commands().resize({session_.org}, session_.sandbox, session_.id, size);
    }

    /// Apart from `listen`, so that a signal gets past input that the process does not read.
    Task<> pass_input() {
        for (;;) {
            co_await changed_.wait_until([this] { return ended_ || (started_ && !queue_.empty()); }, never);
            if (revoked_ || !started_ || queue_.empty()) co_return;
            const Input input = std::move(queue_.front());
            queue_.pop_front();
            const std::optional<Error> error = co_await attempt(control_.commands().write_input(
                {session_.org}, session_.sandbox, input.write, [this] { return !ended_ && !revoked_; }));
            queued_ -= input.write.data.value.size() + kib;
            changed_.notify_all();
            if (error && (ended_ || revoked_)) co_return;
            co_await (error ? report(*error, "unauthorized", input.seq)
                            : socket_->send(typed_event(input.write.close ? "control_accepted" : "input_accepted",
                                                        {{"seq", input.seq}})
                                                .data));
        }
    }

    /// `speak` ends the attachment, but a client that reads nothing can hold that up for minutes.
    Task<> heed_revocation() {
        while (!revoked_ && !co_await changed_.wait_until([this] { return ended_; }, after(1s))) {
            const std::optional<Error> error = co_await attempt(guard_->check());
            revoked_ = error && error->is(Reason::revoked);
            if (claim_) co_await attempt(heed_takeover());
        }
        if (claim_) claim_->release();
    }

    Task<> heed_takeover() {
        if (!co_await claim_->yield_to_takeover()) co_return;
        revoked_ = true;
        end();
        co_await socket_->send(typed_event("closed", {{"reason", "taken_over"}}).data);
    }

    Call& call_;
    control::ControlPlane& control_;
    Session session_;
    std::int64_t after_ = 0;
    bool half_close_ = false;
    bool take_over_ = false;
    std::unique_ptr<control::Sessions::Claim> claim_;
    std::unique_ptr<http::WebSocket> socket_;
    std::unique_ptr<control::Sessions::Guard> guard_;

    // One of these, by the session's kind.
    std::unique_ptr<control::ProcessReader> reader_;
    std::optional<control::FileWatch> watch_;
    std::optional<channel::Conduit> tunnel_;

    std::deque<Input> queue_;
    std::size_t queued_ = 0;
    bool started_ = false;
    bool ended_ = false;
    bool revoked_ = false;
    Signal changed_;
};

Task<> pass_changes(EventSink& sink, control::FileWatch& watch) {
    for (std::int64_t sequence = 0;;) {
        const std::optional<FileEvent> event = co_await watch.next(after(1s));
        if (!event) {
            if (!co_await sink.keep_alive()) co_return;
        } else if (event->kind == ChangeKind::ready || event->kind == ChangeKind::overflow) {
            co_await sink.send_event(typed_event("resync_required", {{"reason", "file_watch_restarted"}}));
        } else {
            json::object fields{{"seq", ++sequence}, {"kind", name_of(event->kind)}};
            set_path(fields, "path", event->path.value);
            co_await sink.send_event(typed_event("file_event", std::move(fields)));
        }
    }
}

}  // namespace

Task<Session> authorize_session(Call& call, std::string token) {
    co_return co_await call.control().sessions().authorize(Session::parse_id(call.parameter("session_id")),
                                                           std::move(token));
}

Task<> attach(Call& call, std::optional<std::string> token) {
    if (!call.exchange().request().wants_websocket()) {
        if (!token) throw Error(Code::unauthorized, "this route is a WebSocket, and takes a session's token");
        co_await authorize_session(call, *token);
        throw Error(Code::invalid_request, "this route is a WebSocket");
    }
    co_await Attachment(call).run(std::move(token));
}

Task<> stream_changes(EventSink& sink, control::FileWatch& watch, std::string session_id) {
    co_await sink.send_event(attached_event(session_id, watch.sandbox()));
    if (const std::optional<Error> error = co_await attempt(pass_changes(sink, watch)))
        co_await stream_failure(sink, *error);
}

}  // namespace berth::api
