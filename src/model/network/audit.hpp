// Audit records, and the rule that turns a flood of them into counts.
#pragma once

#include <deque>

#include "base/record.hpp"

namespace berth {

BERTH_ENUM(AuditKind, egress_allowed, egress_denied, secret_injected, secret_rate_limited, secret_changed,
           policy_changed, access_changed)

/// Empty members do not apply.
struct AuditRecord {
    AuditKind kind = AuditKind::egress_denied;
    Timestamp time = 0;
    std::string protocol;
    std::string host;
    std::uint16_t port = 0;
    std::string method;
    std::string path;
    std::string rule;
    std::string secret;  ///< Its name.
    std::string reason;
    std::int64_t count = 1;  ///< Above 1 for a summary.
    SandboxId sandbox;
    std::string actor;
    std::string sandbox_name;   ///< Given by the store.
    std::int64_t sequence = 0;  ///< Likewise.

    /// Cuts the query string off, and makes each text short and printable.
    void sanitize();

    /// Counts `other` in, if it has the same kind, host, port, rule and secret.
    bool absorb(const AuditRecord& other);
};
BERTH_RECORD(AuditRecord, kind, time, protocol, host, port, method, path, rule, secret, reason, count, sandbox, actor,
             sandbox_name, sequence)

/// Allows a burst, and a steady rate after it.
class RateBudget {
public:
    RateBudget(std::int64_t burst, std::int64_t per_second) : cost_(1'000'000 / per_second), credit_(burst * cost_) {}

    /// Takes one if there is one.
    bool take(Timestamp time);

    /// Takes them regardless, and returns the microseconds until they will have been earned.
    Timestamp borrow(std::int64_t count, Timestamp time);

private:
    Timestamp cost_;
    Timestamp credit_;
    Timestamp spent_until_ = 0;
};

/// The records of one sandbox on their way to the store. It holds a bounded number, and loses no count.
class AuditBuffer {
public:
    static constexpr std::int64_t burst = 1000;
    static constexpr std::int64_t per_second = 20;
    static constexpr Millis summary_interval = 2s;

    /// Beyond the rate, a record is merged with others of its kind, host, port and rule.
    void add(AuditRecord record, Timestamp time);

    /// Up to `most` records. Summaries come once in an interval, or with `everything`.
    std::vector<AuditRecord> take(std::size_t most, Timestamp time, bool everything = false);

    bool empty() const { return records_.empty() && summaries_.empty(); }

private:
    std::deque<AuditRecord> records_;
    std::vector<AuditRecord> summaries_;
    RateBudget budget_{burst, per_second};
    Timestamp summarize_at_ = 0;
};

}  // namespace berth
