// What commands print. Results go to standard output, and all else to standard error.
#pragma once

#include "base/record.hpp"

namespace berth::cli {

/// Throws, with the reason `output_closed`, if nobody reads the descriptor any more.
void write_output(int descriptor, std::string_view bytes);

void print_line(std::string_view line);
void print_json(const json::value& value);

/// The first row is the heading. Cells are made printable.
void print_table(const std::vector<std::vector<std::string>>& rows);

// These return the exit code 0.

/// `columns` pairs each heading with a JSON pointer into an item.
int print_items(bool as_json, const json::array& items,
                const std::vector<std::pair<std::string, std::string>>& columns);

/// Prints the resource as JSON, or else its id.
int print_item(bool as_json, const json::value& item);

/// Progress or an error, after `berth: `.
void note(std::string_view message);

/// A string as it is, null as `-`, and all else as JSON.
std::string cell(const json::value& value);

}  // namespace berth::cli
