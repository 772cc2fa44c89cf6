// This program's standard input and terminal, for a command that takes them over.
#pragma once

#include <termios.h>

#include "base/async/socket.hpp"
#include "model/command.hpp"

namespace berth::cli {

/// Standard input as a socket. A thread does the reading, since the descriptor is shared and has to stay blocking.
Fd input_as_socket();

/// Whether standard input is a pipe or a file in which bytes are waiting.
bool has_unread_input();

/// Becomes readable when the terminal's size changes. Call it before any thread starts.
Fd watch_terminal_size();
TerminalSize terminal_size();

/// Passes on every key while it lives, if standard input is a terminal.
class RawTerminal {
public:
    RawTerminal();
    RawTerminal(const RawTerminal&) = delete;
    RawTerminal& operator=(const RawTerminal&) = delete;
    ~RawTerminal();

    /// Takes out `~.` at the start of a line, and returns whether that was typed.
    bool take_escape(std::string& keys);

private:
    std::optional<termios> before_;
    bool at_line_start_ = true;
    bool holds_tilde_ = false;
};

}  // namespace berth::cli
