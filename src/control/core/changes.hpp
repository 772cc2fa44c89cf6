// Tells waiting requests that a row has been written, so that nobody polls.
#pragma once

#include <map>
#include <set>

#include "base/async/async.hpp"

namespace berth::control {

class Changes {
public:
    /// Make it before reading the row. It remembers a change that comes before the wait.
    class Watch {
    public:
        Watch(Changes& changes, const std::string& id)
            : changes_(changes), position_(changes.watches_.emplace(id, this)) {}
        Watch(const Watch&) = delete;
        Watch& operator=(const Watch&) = delete;
        ~Watch() { changes_.watches_.erase(position_); }

        /// Whether there was a change since the last call, or the last wait.
        bool take() { return std::exchange(changed_, false); }

        /// False at the deadline.
        Task<bool> wait(Deadline deadline) {
            co_return co_await signal_.wait_until([this] { return take(); }, deadline);
        }

    private:
        friend class Changes;

        void trigger() {
            changed_ = true;
            signal_.notify_all();
        }

        Changes& changes_;
        std::multimap<std::string, Watch*>::iterator position_;
        bool changed_ = false;
        Signal signal_;
    };

    /// Holds the notices for `id` back until the result goes away, and then gives one.
    ScopeExit defer(const std::string& id) {
        return ScopeExit([this, id, place = deferred_.insert(id)] {
            deferred_.erase(place);
            notify(id);
        });
    }

    void notify(const std::string& id) {
        if (deferred_.contains(id)) return;
        receive(id);
        tell_others(id);
    }

    /// From another replica.
    void receive(const std::string& id) {
        for (auto [watch, end] = watches_.equal_range(id); watch != end; ++watch) watch->second->trigger();
    }
    void receive_all() {
        for (const auto& [id, watch] : watches_) watch->trigger();
    }

    std::function<void(const std::string&)> tell_others = [](const std::string&) {};

private:
    std::multimap<std::string, Watch*> watches_;
    std::multiset<std::string> deferred_;
};

}  // namespace berth::control
