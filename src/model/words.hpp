// The lines, quotes and variables of the files that people write for a build.
#pragma once

#include "model/command.hpp"

namespace berth {

/// However they end, and without a byte order mark. Throws, naming `source`, unless the text is UTF-8.
std::vector<std::string> text_lines(std::string_view text, const std::string& source);

/// Splits at white space that is not quoted or escaped, and leaves each word as it was written.
std::vector<std::string> split_words(std::string_view text, char escape);

/// Null for one that is not set.
using Variables = std::function<const std::string*(const std::string& name)>;

/// The first of these that has it. They must outlive the result.
Variables variables_in(std::vector<const Environment*> layers);

/// Removes quotes and escapes, and puts in `$NAME`, `${NAME}` and `${NAME:-WORD}` with its kin. In a here-document,
/// quotes are plain text. Throws `invalid_request`.
std::string expand_word(std::string_view word, const Variables& variables, char escape, bool in_document = false);

}  // namespace berth
