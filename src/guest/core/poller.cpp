#include "guest/core/poller.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace berth::guest {

Poller::Poller() : epoll_(check(::epoll_create1(EPOLL_CLOEXEC), "epoll_create")) {}

ScopeExit Poller::watch(const Fd& fd, std::uint32_t events, std::function<void()> handler) {
    const std::uint64_t key = ++last_key_;
    epoll_event event{.events = events, .data = {.u64 = key}};
    check(::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd.get(), &event), "epoll_ctl");
    handlers_[key] = std::move(handler);
    return ScopeExit([this, key, number = fd.get()] {
        ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, number, nullptr);
        handlers_.erase(key);
    });
}

void Poller::poll(std::optional<Deadline> deadline) {
    std::int64_t timeout = -1;
    if (deadline)
        timeout = std::clamp<std::int64_t>(std::chrono::ceil<Millis>(*deadline - Clock::now()).count(), 0, 3'600'000);
    std::array<epoll_event, 64> events;
    const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), static_cast<int>(timeout));
    for (int i = 0; i < count; ++i) {
        const auto found = handlers_.find(std::uint64_t{events.at(i).data.u64});
        if (found == handlers_.end()) continue;
        // A copy, because a handler may end its own watch.
        const std::function<void()> handler = found->second;
        handler();
    }
}

}  // namespace berth::guest
