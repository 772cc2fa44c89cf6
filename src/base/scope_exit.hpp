// Runs one cleanup, which must not throw, when its owner goes away.
#pragma once

#include <functional>
#include <utility>

namespace berth {

class [[nodiscard]] ScopeExit {
public:
    ScopeExit() = default;
    explicit ScopeExit(std::function<void()> cleanup) : cleanup_(std::move(cleanup)) {}
    ScopeExit(ScopeExit&& other) noexcept : cleanup_(std::exchange(other.cleanup_, nullptr)) {}
    ScopeExit& operator=(ScopeExit&& other) noexcept {
        run();
        cleanup_ = std::exchange(other.cleanup_, nullptr);
        return *this;
    }
    ~ScopeExit() { run(); }

    void dismiss() { cleanup_ = nullptr; }
    void run() {
        if (cleanup_) std::exchange(cleanup_, nullptr)();
    }

private:
    std::function<void()> cleanup_;
};

}  // namespace berth
