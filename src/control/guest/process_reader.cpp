#include "control/guest/process_reader.hpp"

namespace berth::control {
namespace {

/// An event's id has to be exact in JavaScript.
constexpr std::int64_t max_sequence = (1LL << 53) - 1;

constexpr std::size_t max_event = 1024;

Error bad_guest(const std::string& what) { return {Code::internal, "the guest sent " + what}; }

}  // namespace

ProcessReader::ProcessReader(Context& context, GuestAccess& access, ActivityLog& activity_log, Sessions& sessions,
                             Target target)
    : context_(context),
      access_(access),
      activity_(activity_log),
      target_(std::move(target)),
      guard_(sessions, target_.has_session ? target_.process : ProcessId(), target_.key_id) {}

channel::Request ProcessReader::request(const Sandbox& sandbox) const {
    channel::Attach attach{target_.process.str(), started_ ? std::nullopt : target_.start, target_.after};
    if (attach.start) {
        attach.start->env.merge(sandbox.variables());
        attach.start = sandbox.config.complete(std::move(*attach.start));
    }
    return {channel::Call::attach, to_json(attach)};
}

void ProcessReader::adopt(GuestAccess::Opened opened) {
    sandbox_ = std::move(opened.sandbox);
    stream_ = std::move(opened.stream);
    in_use_ = activity_.hold(sandbox_.id);
    greeted_ = false;
}

Task<> ProcessReader::connect() {
    adopt(co_await access_.open(target_.caller, target_.sandbox, Activity::command,
                                [this](const Sandbox& sandbox) { return request(sandbox); }));
}

Task<output::Event> ProcessReader::next(Deadline deadline) {
    for (;;) {
        co_await guard_.check();
        if (!stream_) {
            auto opened =
                co_await access_.reopen(target_.caller, target_.sandbox, sandbox_.lineage, request(sandbox_), deadline);
            if (!opened) co_return output::Quiet{};
            adopt(std::move(*opened));
            co_return output::Reconnected{};
        }
        std::optional<channel::Frame> frame;
        try {
            frame = co_await stream_->read(deadline);
        } catch (const Error& error) {
            if (!channel::is_channel_lost(error)) throw;
            stream_.reset();
            in_use_.run();
            co_return output::Interrupted{};
        }
        if (!frame) co_return output::Quiet{};
        std::optional<output::Event> event = interpret(std::move(*frame));
        if (!event) continue;
        if (std::holds_alternative<output::Started>(*event)) {
            co_await update_session([](Session& session) {
                session.started = true;
                ++session.attachments;
            });
        }
        if (std::holds_alternative<Exit>(*event))
            co_await update_session([](Session& session) { session.ended = true; });
        co_return std::move(*event);
    }
}

std::optional<output::Event> ProcessReader::interpret(channel::Frame frame) {
    if (frame.type == channel::FrameType::close) return channel::from_guest<Exit>(channel::result_of(frame));
    if (frame.type == channel::FrameType::data) {
        if (!greeted_ || frame.payload.size() <= channel::output_prefix_size) throw bad_guest("malformed output");
        const int descriptor = static_cast<unsigned char>(frame.payload[0]);
        const std::uint64_t sequence = channel::read_big_endian(std::string_view(frame.payload).substr(1, 8));
        if ((descriptor != 1 && descriptor != 2) || target_.after >= max_sequence ||
            std::cmp_not_equal(sequence, target_.after + 1)) {
            throw bad_guest("output out of order");
        }
        may_rewind_ = false;
        return output::Chunk{descriptor, ++target_.after, std::move(frame.payload)};
    }
    if (frame.payload.size() > max_event) throw bad_guest("an oversized event");
    const auto event = channel::from_guest<channel::ProcessEvent>(channel::parse_from_guest(frame.payload));
    if (event.pid && !std::exchange(greeted_, true)) {
        if (std::exchange(started_, true)) return std::nullopt;
        return output::Started{*event.pid};
    }
    if (!event.gap || !greeted_ || event.gap->next < 1 || event.gap->next > max_sequence || event.gap->offset < 0) {
        throw bad_guest("an event that makes no sense");
    }
    if (!std::exchange(may_rewind_, false) && event.gap->next - 1 <= target_.after)
        throw bad_guest("a gap that leads nowhere");
    target_.after = event.gap->next - 1;
    return *event.gap;
}

Task<> ProcessReader::update_session(std::function<void(Session&)> change) {
    if (!target_.has_session) co_return;
    co_await context_.database.write([&](store::Sql& sql) {
        std::optional<Session> session = store::find_session(sql, target_.process);
        if (!session) return;
        change(*session);
        // The guest has the command now, and its environment and input need not stay on the host.
        session->command = {.open_stdin = session->command.open_stdin, .pty = session->command.pty};
        session->updated_at = context_.clock.now();
        store::put(sql, *session);
    });
}

}  // namespace berth::control
