// Takes the questions to a terminal out of output that is replayed. The program that asked is no longer waiting, so the
// terminal's answers would be typed into the shell.
#pragma once

#include <string>
#include <string_view>

namespace berth::cli {

class QueryFilter {
public:
    /// Holds back an escape sequence that has yet to end.
    std::string pass(std::string_view bytes);

    /// What it holds back, at the end of the replay.
    std::string rest();

private:
    std::string sequence_;
};

}  // namespace berth::cli
