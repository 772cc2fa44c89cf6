// Transactions, off the event loop. Writes that arrive together share one commit, and still fail alone.
//
// A transaction's function runs on another thread while its caller waits. It may use the caller's locals, and nothing
// else that belongs to the event loop.
#pragma once

#include "store/sql.hpp"

namespace berth::store {

class Database {
public:
    /// `writer`'s schema is up to date.
    Database(std::unique_ptr<Sql> writer, std::unique_ptr<Sql> reader)
        : writer_(std::move(writer)), reader_(std::move(reader)) {}

    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> write(Work work, Commit commit = Commit::durable) {
        if constexpr (std::is_void_v<Result>) {
            co_await write_erased(std::ref(work), commit);
        } else {
            std::unique_ptr<Result> result;
            co_await write_erased([&](Sql& sql) { result = std::make_unique<Result>(work(sql)); }, commit);
            co_return std::move(*result);
        }
    }

    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> read(Work work) {
        co_return co_await reading_.run([&] {
            const ScopeExit end = begin_read();
            return work(*reader_);
        });
    }

    Keyring& keyring() const { return *writer_->keyring; }

    /// It runs first in each commit, and fails all of it by throwing. Set it before any other write is under way.
    void set_guard(std::function<void(Sql&)> guard) { guard_ = std::move(guard); }

private:
    struct Pending;

    Task<> write_erased(std::function<void(Sql&)> work, Commit commit);
    void commit_batch(const std::vector<Pending*>& batch);
    ScopeExit begin_read();

    std::unique_ptr<Sql> writer_;
    std::unique_ptr<Sql> reader_;
    std::function<void(Sql&)> guard_;
    Threads writing_{1};
    Threads reading_{1};
    std::vector<Pending*> queue_;
    bool committing_ = false;
    Signal committed_;
};

}  // namespace berth::store
