#include "http/multipart.hpp"

#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "http/message.hpp"

namespace berth::http {
namespace {

constexpr std::size_t max_part_head = 16U << 10U;

Error bad_form(const std::string& why) { return {Code::invalid_request, "the multipart body " + why}; }

/// Takes it off the front of `text`. Some clients escape with a backslash, and browsers with a percent sign.
std::string take_quoted(std::string_view& text) {
    std::string value;
    for (text.remove_prefix(1); !text.starts_with('"'); text.remove_prefix(1)) {
        if (text.empty()) throw bad_form("has a quote that never ends");
        if (text.starts_with("\\\\") || text.starts_with("\\\"")) text.remove_prefix(1);
        if (text.starts_with("%22") || text.starts_with("%0A") || text.starts_with("%0D")) {
            value += percent_decode(text.substr(0, 3));
            text.remove_prefix(2);
        } else {
            value += text[0];
        }
    }
    return value;
}

/// Those of `TYPE; NAME=VALUE; ...`.
std::map<std::string, std::string> parameters_in(std::string_view text) {
    std::map<std::string, std::string> found;
    for (std::size_t start = 0; (start = text.find(';')) != std::string_view::npos;) {
        text.remove_prefix(start + 1);
        const std::size_t equals = text.find_first_of("=;");
        if (equals == std::string_view::npos || text[equals] == ';') continue;
        const std::string name = to_lower(trim(text.substr(0, equals)));
        text = trim(text.substr(equals + 1));
        found[name] = text.starts_with('"') ? take_quoted(text) : std::string(trim(text.substr(0, text.find(';'))));
    }
    return found;
}

}  // namespace

MultipartReader::MultipartReader(std::string_view content_type) {
    const std::string boundary = parameters_in(content_type)["boundary"];
    if (boundary.empty() || boundary.size() > 256) throw bad_form("needs a boundary in its Content-Type");
    delimiter_ = "\r\n--" + boundary;
}

std::optional<MultipartReader::Item> MultipartReader::read_head() {
    if (pending_.starts_with("--")) return Item{Item::Kind::end};
    const std::size_t end = pending_.find("\r\n\r\n");
    if (std::min(end, pending_.size() - std::min<std::size_t>(pending_.size(), 3)) > max_part_head)
        throw bad_form("has a part whose header is too long");
    if (end == std::string::npos) return std::nullopt;
    const std::vector<std::string> lines = split(std::string_view(pending_).substr(0, end), '\n');
    if (!trim(lines[0]).empty()) throw bad_form("has its boundary inside a part");
    Item head{Item::Kind::head};
    for (const std::string& line : lines) {
        if (!to_lower(line).starts_with("content-disposition:")) continue;
        std::map<std::string, std::string> parameters = parameters_in(line);
        head.text = parameters["name"];
        if (parameters.contains("filename")) head.filename = parameters["filename"];
    }
    pending_.erase(0, end + 4);
    place_ = Place::body;
    return head;
}

std::optional<MultipartReader::Item> MultipartReader::next() {
    if (place_ == Place::delimiter) return read_head();
    const std::size_t found = pending_.find(delimiter_);
    // The last bytes may be the start of a delimiter.
    const std::size_t plain =
        found != std::string::npos ? found : pending_.size() - std::min(pending_.size(), delimiter_.size() - 1);
    std::string bytes = pending_.substr(0, plain);
    pending_.erase(0, plain);
    if (place_ == Place::body && !bytes.empty()) return Item{Item::Kind::data, std::move(bytes)};
    if (found == std::string::npos) return std::nullopt;
    pending_.erase(0, delimiter_.size());
    const bool in_part = place_ == Place::body;
    place_ = Place::delimiter;
    return in_part ? Item{Item::Kind::end_of_part} : read_head();
}

}  // namespace berth::http
