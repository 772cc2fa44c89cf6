#include "cli/terminal/hidden_input.hpp"

#include <sys/ioctl.h>
#include <termios.h>

#include "base/fs/files.hpp"
#include "base/scope_exit.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

/// From a terminal it is one line, which is not shown.
std::string read_standard_input() {
    const Fd input(::dup(STDIN_FILENO));
    termios settings{};
    if (::tcgetattr(input.get(), &settings) != 0) return read_all(input, 64 * kib);
    termios silent = settings;
    // Ctrl-C ends the line instead of this process, which would leave the terminal silent.
    silent.c_lflag &= ~static_cast<tcflag_t>(ECHO | ISIG);
    silent.c_cc[VEOL] = settings.c_cc[VINTR];
    ::tcsetattr(input.get(), TCSAFLUSH, &silent);
    // The rest of a paste must not go on to the shell.
    const ScopeExit restore([&] { ::tcsetattr(input.get(), TCSAFLUSH, &settings); });
    note("type or paste the value, then Enter");
    std::string line(4 * kib, '\0');
    line.resize(check(::read(input.get(), line.data(), line.size()), "read"));
    if (!line.ends_with('\n')) throw Error(Code::invalid_request, "nothing was stored");
    int pending = 0;
    ::ioctl(input.get(), FIONREAD, &pending);
    if (line.size() == 4 * kib || pending > 0)
        throw Error(Code::invalid_request,
                    "a terminal takes one line of under 4 KiB, so nothing was stored: use --file");
    return line;
}

}  // namespace

std::string read_hidden_value(const std::optional<std::string>& file) {
    const bool piped = file.value_or("-") == "-";
    const std::string text = piped ? read_standard_input() : read_file(file.value_or(""), 64 * kib);
    return std::string(trim(without_byte_order_mark(text, piped ? "the value" : file.value_or(""))));
}

}  // namespace berth::cli
