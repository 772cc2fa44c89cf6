#include "control/lifecycle/operation_feeds.hpp"

#include <ranges>

namespace berth::control {
namespace {

/// More than a sandbox's queue holds.
constexpr std::int64_t operations_followed = 256;

/// A listener that falls further behind misses events.
constexpr std::size_t events_kept = 4096;

}  // namespace

struct OperationFeeds::Feed {
    Feed(Context& shared, std::string owner, SandboxId sandbox, ScopeExit on_end)
        : context(shared), org(std::move(owner)), id(std::move(sandbox)), forget(std::move(on_end)) {}

    /// Reads the operations again if they may have changed.
    Task<> refresh() {
        const ScopeExit turn = co_await reading.acquire();
        if (!changed.take() && !is_stale) co_return;
        is_stale = true;
        std::vector<Operation> latest = co_await context.database.read(
            [&](store::Sql& sql) { return store::latest_operations(sql, {org}, id, operations_followed); });
        is_stale = false;
        std::map<OperationId, std::size_t> earlier = std::exchange(seen, {});
        unfinished.clear();
        for (Operation& read : latest | std::views::reverse) {
            const auto operation = std::make_shared<const Operation>(std::move(read));
            seen[operation->id] = operation->events.size();
            for (std::size_t index = earlier[operation->id]; index < operation->events.size(); ++index)
                events.push_back({operation, index});
            if (!operation->finished()) unfinished.push_back(operation);
        }
        for (; events.size() > events_kept; ++dropped) events.pop_front();
    }

    std::size_t end() const { return dropped + events.size(); }

    Context& context;
    std::string org;
    SandboxId id;
    ScopeExit forget;
    Changes::Watch changed{context.changes, id.str()};
    bool is_stale = true;
    Semaphore reading{1};
    std::map<OperationId, std::size_t> seen;  ///< How many events each had.
    std::vector<std::shared_ptr<const Operation>> unfinished;
    std::deque<Event> events;
    std::size_t dropped = 0;
};

Task<OperationFeeds::Listener> OperationFeeds::listen(Caller caller, SandboxId id) {
    co_await context_.database.read([&](store::Sql& sql) { store::get_sandbox(sql, caller, id); });
    Listener listener;
    listener.feed_ = feeds_[id].lock();
    if (!listener.feed_)
        feeds_[id] = listener.feed_ =
            std::make_shared<Feed>(context_, caller.org, id, ScopeExit([this, id] { feeds_.erase(id); }));
    co_await listener.feed_->refresh();
    listener.position_ = listener.feed_->end();
    for (const std::shared_ptr<const Operation>& operation : listener.feed_->unfinished) {
        for (std::size_t index = 0; index < operation->events.size(); ++index)
            listener.backlog_.push_back({operation, index});
    }
    co_return listener;
}

Task<std::vector<OperationFeeds::Event>> OperationFeeds::Listener::next(Deadline deadline) {
    if (!backlog_.empty()) co_return std::exchange(backlog_, {});
    Feed& feed = *feed_;
    Changes::Watch changed(feed.context.changes, feed.id.str());
    for (;;) {
        co_await feed.refresh();
        if (position_ != feed.end() || !co_await changed.wait(deadline)) break;
    }
    const std::size_t first = std::max(std::exchange(position_, feed.end()), feed.dropped) - feed.dropped;
    co_return std::vector(feed.events.begin() + static_cast<std::ptrdiff_t>(first), feed.events.end());
}

}  // namespace berth::control
