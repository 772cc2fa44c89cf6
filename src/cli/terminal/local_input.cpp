#include "cli/terminal/local_input.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>

#include <csignal>
#include <thread>

namespace berth::cli {

Fd input_as_socket() {
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    std::thread([socket = Fd(ends[1])] {
        std::array<char, 64 * kib> buffer;
        for (pollfd input{STDIN_FILENO, POLLIN, 0}; ::poll(&input, 1, -1) != 0;) {
            const ssize_t count = ::read(STDIN_FILENO, buffer.data(), buffer.size());
            if (count < 0 && (errno == EAGAIN || errno == EINTR)) continue;
            if (count <= 0) return;
            for (ssize_t done = 0, sent = 0; done < count; done += sent) {
                sent = ::write(socket.get(), buffer.data() + done, count - done);
                if (sent < 0) return;
            }
        }
    }).detach();
    return Fd(ends[0]);
}

bool has_unread_input() {
    int waiting = 0;
    return ::isatty(STDIN_FILENO) == 0 && ::ioctl(STDIN_FILENO, FIONREAD, &waiting) == 0 && waiting != 0;
}

Fd watch_terminal_size() {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGWINCH);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return Fd(check(::signalfd(-1, &signals, SFD_CLOEXEC), "signalfd"));
}

TerminalSize terminal_size() {
    for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO}) {
        winsize window{};
        if (::ioctl(descriptor, TIOCGWINSZ, &window) == 0 && window.ws_col != 0 && window.ws_row != 0)
            return {window.ws_col, window.ws_row};
    }
    return {};
}

RawTerminal::RawTerminal() {
    termios modes{};
    if (::tcgetattr(STDIN_FILENO, &modes) != 0) return;
    before_ = modes;
    ::cfmakeraw(&modes);
    ::tcsetattr(STDIN_FILENO, TCSADRAIN, &modes);
}

RawTerminal::~RawTerminal() {
    if (before_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &*before_);
}

bool RawTerminal::take_escape(std::string& keys) {
    if (!before_) return false;
    for (const char key : std::exchange(keys, {})) {
        const bool held = std::exchange(holds_tilde_, at_line_start_ && key == '~');
        if (held && key == '.') return true;
        if (held && key != '~') keys += '~';
        if (!holds_tilde_) keys += key;
        at_line_start_ = key == '\r' || key == '\n';
    }
    return false;
}

}  // namespace berth::cli
