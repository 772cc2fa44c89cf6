#include "control/builds/progress.hpp"

#include "store/queries/template_queries.hpp"
#include "store/queries/tenant_queries.hpp"

namespace berth::control {
namespace {

constexpr std::size_t max_log_line = 2000;
constexpr std::size_t max_log_bytes = 4 * mib;

}  // namespace

void Progress::add_line(std::string_view text) {
    unstored_.push_back({++lines_, context_.clock.now(), printable(text, 2 * max_log_line)});
}

void Progress::say(const std::string& line) {
    if (!partial_.empty()) add_line(std::exchange(partial_, {}));
    add_line(line);
}

void Progress::pass_on(std::string_view output) {
    for (const char c : output) {
        if (output_bytes_ >= max_log_bytes) return;
        const bool ends_line = c == '\n' || c == '\r';
        if (!ends_line) partial_ += c == '\t' ? ' ' : c;
        if (partial_.empty() || (!ends_line && partial_.size() < max_log_line)) continue;
        output_bytes_ += partial_.size() + 64;
        add_line(std::exchange(partial_, {}));
        if (output_bytes_ >= max_log_bytes) add_line("[the log is full: further output is dropped]");
    }
}

Task<> Progress::store(store::Commit commit) {
    const ScopeExit turn = co_await writing_.acquire();
    build.updated_at = context_.clock.now();
    // Copies, since the build's other tasks go on while the database's thread reads them.
    const std::vector<BuildLine> lines = unstored_;
    Build record = build;
    co_await context_.database.write(
        [&](store::Sql& sql) {
            for (const BuildLine& line : lines) store::append_line(sql, record, line);
            record.cancelled = store::get_build(sql, {record.org}, record.id).cancelled;
            store::put(sql, record);
        },
        commit);
    build.cancelled = record.cancelled;
    unstored_.erase(unstored_.begin(), unstored_.begin() + std::ssize(lines));
    context_.changes.notify(build.id.str());
}

Task<ScopeExit> Progress::book(Charge charge) {
    const ScopeExit turn = co_await writing_.acquire();
    const Charge total = build.charge.plus(charge);
    co_await context_.database.write(
        [&](store::Sql& sql) {
            // The row may still count a VM that has gone.
            Build stored = store::get_build(sql, {build.org}, build.id);
            store::require_quota(sql, build.org, total.beyond(std::exchange(stored.charge, total)));
            store::put(sql, stored);
        },
        store::Commit::relaxed);
    build.charge = build.charge.plus(charge);
    co_return ScopeExit([this, charge] { build.charge = build.charge.plus(charge, -1); });
}

ScopeExit Progress::stop_clock() {
    return ScopeExit([this, left = std::exchange(deadline, never) - context_.clock.monotonic()] {
        deadline = context_.clock.monotonic() + left;
    });
}

Task<> Progress::check() {
    if (const bool asked = cancels_.take(); asked || !unstored_.empty()) co_await store();
    if (build.cancelled) throw Error(Code::conflict, "the build was cancelled");
    if (context_.clock.monotonic() > deadline) throw Error(Code::conflict, "the build has reached its timeout");
    if (context_.phase.get() >= Phase::draining) throw Error(Code::service_unavailable, "the server is shutting down");
}

}  // namespace berth::control
