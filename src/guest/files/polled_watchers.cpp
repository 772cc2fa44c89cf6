#include "guest/files/polled_watchers.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/fs/files.hpp"

namespace berth::guest {
namespace {

constexpr std::size_t max_watchers = 100;
constexpr std::size_t max_batch_bytes = 256 * kib;

/// Nothing if no message waits, and an empty one once the helper has ended.
std::optional<std::string> next_message(const Helper& helper) {
    std::string message(max_helper_message, '\0');
    const ssize_t count = ::recv(helper.socket.get(), message.data(), message.size(), MSG_DONTWAIT);
    if (count < 0 && errno == EAGAIN) return std::nullopt;
    return message.substr(0, std::max<ssize_t>(count, 0));
}

bool is_event(const std::string& message) { return message.starts_with(static_cast<char>(channel::FrameType::event)); }

Error cause_of_end(const std::string& message) {
    const std::optional<Failure> failure =
        message.empty() ? std::nullopt : decode<channel::Reply>(message.substr(1)).failure;
    return failure ? failure->to_error() : Error(Code::internal, "the watcher was killed");
}

}  // namespace

void PolledWatchers::add(StreamId caller, Helper helper) {
    if (watchers_.size() >= max_watchers) {
        helper.kill();
        throw Error(Code::capacity_unavailable,
                    "the sandbox has " + std::to_string(max_watchers) + " watchers already");
    }
    // From the clock, so that one from before a reboot is not taken for a new one.
    const std::int64_t number = last_number_ = std::max(last_number_ + 1, now());
    Watcher& watcher = watchers_[number];
    watcher.helper = std::move(helper);
    watcher.watch = poller_.watch(watcher.helper.socket, EPOLLIN, [this, caller, number] { greet(caller, number); });
}

void PolledWatchers::greet(StreamId caller, std::int64_t number) {
    Watcher& watcher = find(number);
    const std::optional<std::string> first = next_message(watcher.helper);
    if (!first) return;
    watcher.watch.run();
    if (is_event(*first)) return host_.reply(caller, number);
    remove(number);
    host_.fail(caller, cause_of_end(*first));
}

PolledWatchers::Watcher& PolledWatchers::find(std::int64_t number) {
    const auto found = watchers_.find(number);
    if (found == watchers_.end()) throw Error(Code::not_found, "there is no such watcher");
    return found->second;
}

json::array PolledWatchers::poll(std::int64_t number) {
    json::array events;
    for (std::size_t bytes = 0; bytes < max_batch_bytes;) {
        const std::optional<std::string> message = next_message(find(number).helper);
        if (!message) break;
        if (!is_event(*message)) {
            remove(number);
            throw cause_of_end(*message);
        }
        events.push_back(parse_json(message->substr(1)));
        bytes += message->size();
    }
    return events;
}

void PolledWatchers::remove(std::int64_t number) {
    find(number).helper.kill();
    watchers_.erase(number);
}

}  // namespace berth::guest
