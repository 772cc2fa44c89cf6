// Sends a trace of each operation to a collector, by OTLP over HTTP. It never holds an operation up: what the collector
// does not take in time is dropped, and counted.
#pragma once

#include "control/telemetry/metrics.hpp"
#include "http/client.hpp"

namespace berth::control {

struct TraceOptions {
    std::string url;  ///< Empty: no traces.
    http::Headers headers;
};

class Tracer {
public:
    Tracer(TraceOptions options, TaskGroup& tasks, Metrics& metrics)
        : options_(std::move(options)), tasks_(tasks), metrics_(metrics) {}

    /// Returns the trace's id, if there is one.
    std::string add(const Operation& operation, const Timeline& timeline);

    /// Sends what is waiting, by the deadline or not at all.
    Task<> flush(Deadline deadline);

private:
    Task<> keep_sending();
    Task<> send(json::array spans);

    TraceOptions options_;
    TaskGroup& tasks_;
    Metrics& metrics_;
    std::unique_ptr<Threads> thread_;
    json::array spans_;
    std::size_t traces_ = 0;  ///< In `spans_`.
    Signal changed_;
    bool sending_ = false;
    bool hurried_ = false;
    bool failing_ = false;
};

}  // namespace berth::control
