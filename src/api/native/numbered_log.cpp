#include "api/native/numbered_log.hpp"

namespace berth::api {
namespace {

/// However fast the log grows.
constexpr auto follow_interval = 250ms;

std::int64_t sequence_of(const json::value& entry) { return entry.at("sequence").as_int64(); }

Task<std::int64_t> newest_sequence(const NumberedLog& source) {
    const json::array newest = co_await source.read({.limit = 1, .unfiltered = true});
    co_return newest.empty() ? 0 : sequence_of(newest[0]);
}

Task<> follow(Call& call, const NumberedLog& source) {
    NumberedLog::Window window{.after = call.last_event_id()};
    if (!call.header("last-event-id") && !source.follows_from_start) window.after = co_await newest_sequence(source);
    co_await call.begin_events();
    control::Changes::Watch grown = call.control().watch(source.topic);
    for (bool may_have_more = true; !call.control().draining() && co_await call.keep_alive();) {
        if (!may_have_more) may_have_more = co_await grown.wait(after(1s));
        co_await call.confirm_key();
        if (!may_have_more) continue;
        const std::int64_t newest = co_await newest_sequence(source);
        const json::array entries = co_await source.read(window);
        for (const json::value& entry : entries) {
            window.after = sequence_of(entry);
            co_await call.send_event({entry.at(source.name_member).as_string().c_str(), window.after, to_text(entry)});
        }
        if (std::ssize(entries) == window.limit) continue;
        // So that what did not match is not searched again.
        window.after = std::max(window.after.value_or(0), newest);
        may_have_more = false;
        co_await sleep_for(follow_interval);
    }
}

}  // namespace

Task<> serve_log(Call& call, NumberedLog source) {
    if (call.accepts_events()) co_return co_await follow(call, source);
    json::array entries = co_await source.read(
        {.before = parse_integer(call.page_position().value_or("")), .limit = call.page_limit() + 1});
    std::optional<std::string> next;
    if (std::ssize(entries) > call.page_limit()) {
        entries.pop_back();
        next = std::to_string(sequence_of(entries.back()));
    }
    co_await call.reply_page(std::move(entries), std::move(next));
}

}  // namespace berth::api
