#include "cli/client/signal_relay.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>

#include <array>
#include <csignal>

#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

sigset_t relayed_signals() {
    sigset_t signals;
    ::sigemptyset(&signals);
    for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
        // As under nohup, which must keep its meaning.
        struct sigaction current{};
        ::sigaction(number, nullptr, &current);
        if (number != SIGHUP || current.sa_handler != SIG_IGN) ::sigaddset(&signals, number);
    }
    return signals;
}

}  // namespace

SignalRelay::SignalRelay(Endpoint endpoint, std::string verb) : endpoint_(std::move(endpoint)), verb_(std::move(verb)) {
    const sigset_t signals = relayed_signals();
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    thread_ = std::jthread([this](const std::stop_token& stop) { listen(stop); });
}

void SignalRelay::listen(const std::stop_token& stop) {
    const sigset_t signals = relayed_signals();
    const Fd incoming(::signalfd(-1, &signals, SFD_CLOEXEC));
    const Fd wake(::eventfd(0, EFD_CLOEXEC));
    const std::stop_callback on_stop(stop, [&] { ::eventfd_write(wake.get(), 1); });
    int patience_ms = -1;
    for (int count = 0; !stop.stop_requested();) {
        std::array<pollfd, 2> requests{{{incoming.get(), POLLIN, 0}, {wake.get(), POLLIN, 0}}};
        if (::poll(requests.data(), requests.size(), patience_ms) == 0) {
            patience_ms = -1;
            deliver(SIGKILL);
        }
        signalfd_siginfo info{};
        if (requests[0].revents == 0 || ::read(incoming.get(), &info, sizeof info) < 0) continue;
        const int number = static_cast<int>(info.ssi_signo);
        if (++count > 3 || exits_) std::_Exit(128 + number);
        if (count == 2) note("once more to kill the command");
        if (number == SIGTERM || number == SIGHUP) patience_ms = 5000;
        deliver(count == 3 ? SIGKILL : number);
    }
}

void SignalRelay::deliver(int number) {
    std::unique_lock lock(mutex_);
    received_ = number;
    const std::string path = process_path_;
    lock.unlock();
    try {
        if (!path.empty()) ApiClient(endpoint_).call("POST", path + verb_, json::object{{"signal", number}}, {}, 5s);
    } catch (const std::exception& error) {
        const Error failure = to_error(std::current_exception());
        if (failure.code() == Code::not_found) return;
        // The command cannot be reached, so waiting for it would be waiting for ever.
        note(std::string("cannot signal the command: ") + error.what());
        std::_Exit(128 + number);
    }
}

void SignalRelay::aim_at(std::string process_path) {
    std::unique_lock lock(mutex_);
    const int pending = process_path_.empty() ? received_ : 0;
    process_path_ = std::move(process_path);
    lock.unlock();
    if (pending != 0) deliver(pending);
}

ScopeExit SignalRelay::exit_on_signal() {
    exits_ = true;
    if (const int number = received()) std::_Exit(128 + number);
    return ScopeExit([this] { exits_ = false; });
}

int SignalRelay::received() const {
    const std::scoped_lock lock(mutex_);
    return received_;
}

}  // namespace berth::cli
