// What every part of one sandbox's gateway shares.
#pragma once

#include "gateway/codec/redaction.hpp"
#include "gateway/live_policy.hpp"
#include "gateway/resolver.hpp"
#include "gateway/tls.hpp"

namespace berth::gateway {

/// The secrets that each host has been sent. Any later response of that host may echo them.
class SentSecrets {
public:
    void add(const std::string& host, const std::vector<std::string>& values);

    /// Null if it has been sent none.
    std::shared_ptr<const Needles> needles_for(const std::string& host) const;

private:
    struct Entry {
        std::vector<std::string> values;
        std::shared_ptr<const Needles> needles;
    };
    std::map<std::string, Entry> hosts_;
};

struct Gateway {
    Gateway(const Executor& loop, Fd worker_listener);

    /// Returns once there is a policy.
    Task<> configured();

    Executor executor;
    TaskGroup tasks;
    Watchdog watchdog;
    WorkerLink worker;
    LivePolicy policy;
    Resolver resolver;
    Tls tls;
    SentSecrets sent_secrets;
    std::optional<channel::UpstreamProxy> proxy;
    std::size_t http2_buffered = 0;
    std::size_t upstream_connections = 0;

private:
    void configure(channel::Configuration configuration);

    Signal configured_;
};

}  // namespace berth::gateway
