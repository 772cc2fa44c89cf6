#include "store/database.hpp"

#include <algorithm>

namespace berth::store {
namespace {

constexpr auto queue_time = 60s;

}  // namespace

struct Database::Pending {
    std::function<void(Sql&)> work;
    Commit commit;
    std::exception_ptr failure;
    bool done = false;
};

ScopeExit Database::begin_read() {
    reader_->begin_read();
    return ScopeExit([this] { reader_->roll_back(); });
}

Task<> Database::write_erased(std::function<void(Sql&)> work, Commit commit) {
    Pending mine{std::move(work), commit};
    queue_.push_back(&mine);
    const auto is_my_turn = [&] { return mine.done || !committing_; };
    // One that a batch has taken can only wait for it.
    if (!co_await committed_.wait_until(is_my_turn, after(queue_time)) && std::erase(queue_, &mine) != 0)
        throw out_of_reach();
    co_await committed_.wait_until(is_my_turn, never);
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
        const bool durable = std::ranges::count(batch, Commit::durable, &Pending::commit) != 0;
        sql.begin_write(durable ? Commit::durable : Commit::relaxed);
        if (guard_) guard_(sql);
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
        sql.commit();
    } catch (const std::exception&) {
        for (Pending* pending : batch) {
            if (!pending->failure) pending->failure = std::current_exception();
        }
        sql.roll_back();
    }
}

}  // namespace berth::store
