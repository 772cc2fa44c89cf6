#include "store/database.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "store/migrations.hpp"

namespace berth::store {
namespace {

/// The engine may have ended the transaction already, after an error that the caller is about to see.
void roll_back(Sql& sql) noexcept {
    try {
        sql.run("ROLLBACK");
    } catch (const std::exception& error) {
        log::warn(error.what());
    }
}

}  // namespace

struct Database::Pending {
    std::function<void(Sql&)> work;
    Commit commit;
    std::exception_ptr failure;
    bool done = false;
};

Database::Database(const Path& file) : writer_(open_sqlite(file)) {
    migrate(*writer_);
    reader_ = open_sqlite(file);
}

ScopeExit Database::begin_read() {
    reader_->run("BEGIN");
    return ScopeExit([this] { roll_back(*reader_); });
}

Task<> Database::write_erased(std::function<void(Sql&)> work, Commit commit) {
    Pending mine{std::move(work), commit};
    queue_.push_back(&mine);
    co_await committed_.wait_until([&] { return mine.done || !committing_; }, never);
    if (!mine.done) {
        committing_ = true;
        const std::vector<Pending*> batch = std::exchange(queue_, {});
        co_await writing_.run([&] { commit_batch(batch); });
        for (Pending* pending : batch) pending->done = true;
        committing_ = false;
        committed_.notify_all();
    }
    if (mine.failure) std::rethrow_exception(mine.failure);
}

void Database::commit_batch(const std::vector<Pending*>& batch) {
    Sql& sql = *writer_;
    try {
        sql.set_durable(
            std::ranges::any_of(batch, [](Pending* pending) { return pending->commit == Commit::durable; }));
        sql.run("BEGIN");
        for (Pending* pending : batch) {
            sql.run("SAVEPOINT one");
            try {
                pending->work(sql);
            } catch (const std::exception&) {
                pending->failure = std::current_exception();
                sql.run("ROLLBACK TO SAVEPOINT one");
            }
            sql.run("RELEASE SAVEPOINT one");
        }
        sql.run("COMMIT");
    } catch (const std::exception&) {
        for (Pending* pending : batch) {
            if (!pending->failure) pending->failure = std::current_exception();
        }
        roll_back(sql);
    }
}

}  // namespace berth::store
