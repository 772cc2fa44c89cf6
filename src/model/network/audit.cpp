#include "model/network/audit.hpp"

#include <algorithm>

namespace berth {
namespace {

constexpr std::size_t max_summaries = 32;

}  // namespace

void AuditRecord::sanitize() {
    count = std::clamp<std::int64_t>(count, 1, 1'000'000'000'000);
    path.erase(std::min(path.find_first_of("?#"), path.size()));
    // A guest may pass its own URL on, and any key reads the log.
    for (std::string* text : {&host, &path, &reason}) erase_capabilities(*text);
    for (std::string* text : {&protocol, &method}) *text = printable(*text, 32);
    for (std::string* text : {&host, &path, &rule}) *text = printable(*text, 400);
    // A change is recorded whole. No gateway can make such a record.
    const bool change = kind == AuditKind::policy_changed || kind == AuditKind::secret_changed;
    for (std::string* text : {&secret, &reason}) *text = printable(*text, change ? 1U << 20U : 400);
}

bool AuditRecord::absorb(const AuditRecord& other) {
    if (std::tie(kind, port, host, rule, secret) !=
        std::tie(other.kind, other.port, other.host, other.rule, other.secret))
        return false;
    count += other.count;
    if (method != other.method) method.clear();
    if (path != other.path) path.clear();
    return true;
}

bool RateBudget::take(Timestamp time) {
    spent_until_ = std::clamp(spent_until_, time - credit_, time);
    if (spent_until_ + cost_ > time) return false;
    spent_until_ += cost_;
    return true;
}

Timestamp RateBudget::borrow(std::int64_t count, Timestamp time) {
    // The upper bound is for a clock that is set back.
    spent_until_ = std::clamp(spent_until_, time - credit_, time + 10s) + (count * cost_);
    return spent_until_ - time;
}

void AuditBuffer::add(AuditRecord record, Timestamp time) {
    record.count = std::clamp<std::int64_t>(record.count, 1, 1'000'000'000);
    if (std::ssize(records_) < burst && budget_.take(time)) {
        record.sanitize();
        records_.push_back(std::move(record));
        return;
    }

    if (summaries_.empty()) summarize_at_ = time + summary_interval;
    const auto absorbs = [&](AuditRecord& summary) { return summary.absorb(record); };
    if (std::ranges::any_of(summaries_, absorbs)) return;
    if (summaries_.size() >= max_summaries) {
        record = {
            .kind = record.kind, .time = record.time, .reason = "to too many hosts to list", .count = record.count};
        if (std::ranges::any_of(summaries_, absorbs)) return;
    }
    record.sanitize();
    summaries_.push_back(std::move(record));
}

std::vector<AuditRecord> AuditBuffer::take(std::size_t most, Timestamp time, bool everything) {
    if (everything || time >= summarize_at_ || time + summary_interval < summarize_at_) {
        for (AuditRecord& summary : std::exchange(summaries_, {})) records_.push_back(std::move(summary));
    }
    const auto end = records_.begin() + static_cast<std::ptrdiff_t>(std::min(most, records_.size()));
    std::vector<AuditRecord> taken(std::make_move_iterator(records_.begin()), std::make_move_iterator(end));
    records_.erase(records_.begin(), end);
    return taken;
}

}  // namespace berth
