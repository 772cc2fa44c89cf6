// Passes the signals that this program gets on to a process in a sandbox.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "cli/client/api_client.hpp"

namespace berth::cli {

/// The third signal kills the process, and so does five seconds' disregard of SIGTERM or SIGHUP. The fourth ends this
/// program, for when the server does not answer.
class SignalRelay {
public:
    /// `verb` is what each signal asks of the process, or of whatever else it is aimed at.
    explicit SignalRelay(Endpoint endpoint, std::string verb = ":signal");
    SignalRelay(const SignalRelay&) = delete;
    SignalRelay& operator=(const SignalRelay&) = delete;
    ~SignalRelay() = default;

    /// The process has started. A signal that came earlier is sent now.
    void aim_at(std::string process_path);

    /// Until the result goes away there is nothing to clean up, and a signal ends this program at once.
    ScopeExit exit_on_signal();

    /// The last signal that came, or 0.
    int received() const;

private:
    void listen(const std::stop_token& stop);
    void deliver(int number);

    Endpoint endpoint_;
    std::string verb_;
    mutable std::mutex mutex_;
    std::string process_path_;
    int received_ = 0;
    std::atomic<bool> exits_ = false;
    std::jthread thread_;
};

}  // namespace berth::cli
