#include "cli/terminal/query_filter.hpp"

#include <regex>
#include <utility>

namespace berth::cli {
namespace {

constexpr char escape = '\x1b';

/// No question is longer.
constexpr std::size_t max_sequence = 256;

bool is_string(std::string_view sequence) { return sequence.starts_with("\x1b]") || sequence.starts_with("\x1bP"); }

bool is_complete(std::string_view sequence) {
    if (sequence.size() < 2) return false;
    if (sequence[1] == '[') return sequence.size() > 2 && sequence.back() >= '@';
    if (is_string(sequence)) return sequence.ends_with('\a') || sequence.ends_with("\x1b\\");
    return true;
}

bool is_query(const std::string& sequence) {
    static const std::regex queries(
        // Status and the cursor's position, attributes, modes, the version, the keyboard's protocol, and the window.
        R"(\x1b\[(\??[0-9;]*n|[>=]?0?c|\??[0-9]+\$p|>0?q|\?u|\?[0-9]+m|(1[1345689]|2[01])(;[0-9]+)?t))"
        // Colours and the clipboard, settings and capabilities, and the oldest form of the attributes.
        R"(|\x1b\](?![0-2];|[78];)[0-9;a-z?]*;\?(\x07|\x1b\\)|\x1bP[$+]q[^]*|\x1bZ)");
    return std::regex_match(sequence, queries);
}

}  // namespace

std::string QueryFilter::pass(std::string_view bytes) {
    std::string kept;
    for (const char byte : bytes) {
        // An escape ends whatever sequence is unfinished, unless it begins the terminator of a string.
        if (sequence_.size() > 1 && sequence_.back() == escape && byte != '\\') {
            sequence_.pop_back();
            kept += std::exchange(sequence_, {escape});
        }
        if (byte == escape && !is_string(sequence_)) kept += rest();
        (sequence_.empty() && byte != escape ? kept : sequence_) += byte;
        if (!is_complete(sequence_) && sequence_.size() < max_sequence) continue;
        const std::string sequence = rest();
        if (!is_query(sequence)) kept += sequence;
    }
    return kept;
}

std::string QueryFilter::rest() { return std::exchange(sequence_, {}); }

}  // namespace berth::cli
