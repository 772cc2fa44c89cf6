// What commands print. Results go to standard output, and all else to standard error.
#pragma once

#include "base/record.hpp"

namespace berth::cli {

/// Throws, with the reason `output_closed`, if nobody reads the descriptor any more.
void write_output(int descriptor, std::string_view bytes);

void print_line(std::string_view line);
std::string indented(const json::value& value);
void print_json(const json::value& value);

/// The first row is the heading. Cells are made printable.
void print_table(const std::vector<std::vector<std::string>>& rows);

// These return the exit code 0.

/// `columns` pairs each heading with a JSON pointer into an item.
int print_items(bool as_json, const json::array& items,
                const std::vector<std::pair<std::string, std::string>>& columns);

/// Prints the resource as JSON, or else its id.
int print_item(bool as_json, const json::value& item);

/// Calls `act` for each name, goes on after a failure, and returns 1 if there was any.
int for_each(bool as_json, const std::vector<std::string>& names,
             const std::function<json::value(const std::string&)>& act);

/// Shows on a terminal how many bytes have passed.
class Meter {
public:
    Meter(std::string label, bool quiet);
    Meter(const Meter&) = delete;
    Meter& operator=(const Meter&) = delete;
    ~Meter();

    void add(std::size_t count);
    std::int64_t bytes() const { return bytes_; }

private:
    void show() const;

    std::string label_;
    bool visible_;
    std::int64_t bytes_ = 0;
    Clock::time_point started_ = Clock::now();
    Deadline next_;
};

/// Progress or an error, after `berth: `.
void note(std::string_view message);

/// A string as it is, null as `-`, and all else as JSON.
std::string cell(const json::value& value);

}  // namespace berth::cli
