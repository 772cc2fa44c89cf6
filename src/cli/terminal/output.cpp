#include "cli/terminal/output.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace berth::cli {
namespace {

void append_indented(std::string& out, const json::value& value, std::size_t depth) {
    const auto next_line = [&](bool first, std::size_t level) {
        out.append(first ? "\n" : ",\n").append(2 * level, ' ');
    };
    if (const json::object* members = value.if_object(); members != nullptr && !members->empty()) {
        out += '{';
        for (const auto& member : *members) {
            next_line(&member == members->begin(), depth + 1);
            append_indented(out.append(to_text(json::string(member.key()))).append(": "), member.value(), depth + 1);
        }
        next_line(true, depth);
        out += '}';
    } else if (const json::array* items = value.if_array(); items != nullptr && !items->empty()) {
        out += '[';
        for (const json::value& item : *items) {
            next_line(&item == items->begin(), depth + 1);
            append_indented(out, item, depth + 1);
        }
        next_line(true, depth);
        out += ']';
    } else {
        out += value.is_double() ? std::to_string(value.get_double()) : to_text(value);
    }
}

std::size_t width_of(std::string_view text) {
    return std::ranges::count_if(text, [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) != 0x80; });
}

}  // namespace

void write_output(int descriptor, std::string_view bytes) {
    while (!bytes.empty()) {
        const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
        if (count >= 0) {
            bytes.remove_prefix(count);
        } else if (errno == EPIPE) {
            throw Error(Code::internal, "the output was closed", Reason::output_closed);
        } else if (errno == EAGAIN) {
            pollfd request{descriptor, POLLOUT, 0};
            ::poll(&request, 1, -1);
        } else if (errno != EINTR) {
            throw system_error("write the output");
        }
    }
}

void print_line(std::string_view line) { write_output(STDOUT_FILENO, std::string(line) + "\n"); }

std::string indented(const json::value& value) {
    std::string text;
    append_indented(text, value, 0);
    return text;
}

void print_json(const json::value& value) { print_line(indented(value)); }

void print_table(const std::vector<std::vector<std::string>>& rows) {
    std::vector<std::size_t> widths(rows.at(0).size());
    for (const auto& row : rows) {
        for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(printable(row[i])));
    }
    for (const auto& row : rows) {
        std::string line;
        for (std::size_t i = 0; i < row.size(); ++i) {
            const std::string text = printable(row[i]);
            line.append(text).append(widths[i] - width_of(text) + 2, ' ');
        }
        print_line(line.substr(0, line.find_last_not_of(' ') + 1));
    }
}

void note(std::string_view message) {
    const std::string line = "berth: " + printable(message, 4000) + "\n";
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

int for_each(bool as_json, const std::vector<std::string>& names,
             const std::function<json::value(const std::string&)>& act) {
    int status = 0;
    json::array results;
    for (const std::string& name : names) {
        try {
            results.push_back(act(name));
        } catch (const Error& error) {
            note(error.what());
            status = 1;
        }
    }
    if (as_json) print_json(results);
    return status;
}

Meter::Meter(std::string label, bool quiet)
    : label_(std::move(label)), visible_(!quiet && ::isatty(STDERR_FILENO) == 1) {}

Meter::~Meter() {
    if (!visible_ || bytes_ == 0) return;
    show();
    std::ignore = ::write(STDERR_FILENO, "\n", 1);
}

void Meter::add(std::size_t count) {
    bytes_ += static_cast<std::int64_t>(count);
    if (!visible_ || Clock::now() < next_) return;
    next_ = after(200ms);
    show();
}

void Meter::show() const {
    const double size = static_cast<double>(bytes_) / (1U << 20U);
    const std::string line = fmt::format("\r{}: {:.1f} MiB, {:.1f} MiB/s\x1b[K", printable(label_, 40), size,
                                         size * 1000 / std::max(millis_since(started_), 1.0));
    std::ignore = ::write(STDERR_FILENO, line.data(), line.size());
}

std::string cell(const json::value& value) {
    if (value.is_string()) return std::string(value.get_string());
    return value.is_null() ? "-" : to_text(value);
}

int print_items(bool as_json, const json::array& items,
                const std::vector<std::pair<std::string, std::string>>& columns) {
    if (as_json) {
        print_json(items);
        return 0;
    }
    std::vector<std::vector<std::string>> rows(items.size() + 1);
    for (const auto& [heading, pointer] : columns) {
        rows[0].push_back(heading);
        for (std::size_t i = 0; i < items.size(); ++i) {
            const std::string text = cell(items[i].at_pointer(pointer));
            rows[i + 1].push_back(pointer.ends_with("_at") && text != "-" ? text.substr(0, 19) + "Z" : text);
        }
    }
    print_table(rows);
    return 0;
}

int print_item(bool as_json, const json::value& item) {
    if (as_json) {
        print_json(item);
    } else {
        print_line(cell(item.at("id")));
    }
    return 0;
}

}  // namespace berth::cli
