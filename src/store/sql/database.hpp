// Transactions, off the event loop. Writes that arrive together share one commit, and still fail alone.
//
// A transaction's function runs on another thread while its caller waits. It may use the caller's locals, and nothing
// else that belongs to the event loop.
#pragma once

#include <list>

#include "store/sql/sql.hpp"

namespace berth::store {

class Database {
public:
    /// `writer`'s schema is up to date. Each of `readers` serves one read at a time.
    Database(Executor executor, std::unique_ptr<Sql> writer, std::vector<std::unique_ptr<Sql>> readers);

    /// These run in the order of their calls.
    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> write(Work work, Commit commit = Commit::durable) {
        return write_through(ordinary_, std::move(work), commit);
    }

    /// For what must not queue behind lifecycle writes: leases, audit records and the use of secrets. It waits only for
    /// the commit that is under way.
    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> write_ahead(Work work) {
        return write_through(urgent_, std::move(work), Commit::durable);
    }

    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> read(Work work) {
        const ScopeExit turn = co_await reader_turns_.acquire();
        Sql& sql = *idle_readers_.back();
        idle_readers_.pop_back();
        const ScopeExit give_back([&] { idle_readers_.push_back(&sql); });
        co_return co_await reading_.run([&] {
            sql.begin_read();
            const ScopeExit end([&] { sql.roll_back(); });
            return work(sql);
        });
    }

    /// Returns once every write that any process had begun has ended, so that the next read sees it.
    Task<> await_writes();

    Keyring& keyring() const { return *writer_->keyring; }

    /// It runs first in each commit, and fails all of it by throwing. Set it before any other write is under way.
    void set_guard(std::function<void(Sql&)> guard) { guard_ = std::move(guard); }

    /// It is called on the event loop for each write that has been committed, before that write's caller goes on.
    void on_commit(std::function<void(const Written&)> handler) { on_commit_ = std::move(handler); }

private:
    struct Pending;
    using Queue = std::list<Pending*>;

    template <class Work, class Result = std::invoke_result_t<Work, Sql&>>
    Task<Result> write_through(Queue& queue, Work work, Commit commit) {
        if constexpr (std::is_void_v<Result>) {
            co_await write_erased(queue, std::ref(work), commit);
        } else {
            std::unique_ptr<Result> result;
            co_await write_erased(queue, [&](Sql& sql) { result = std::make_unique<Result>(work(sql)); }, commit);
            co_return std::move(*result);
        }
    }

    Task<> write_erased(Queue& queue, std::function<void(Sql&)> work, Commit commit);
    void start_batch();
    void commit_batch();
    void end_batch();

    Executor executor_;
    std::unique_ptr<Sql> writer_;
    std::vector<std::unique_ptr<Sql>> readers_;
    std::vector<Sql*> idle_readers_;
    Semaphore reader_turns_;
    std::function<void(Sql&)> guard_;
    std::function<void(const Written&)> on_commit_;
    Queue urgent_;
    Queue ordinary_;
    std::vector<Pending*> batch_;  ///< The writes of the commit that is under way.
    Threads writing_{1};
    Threads reading_;
};

}  // namespace berth::store
