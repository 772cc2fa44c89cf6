// multipart/form-data, as it arrives. It holds no more than one piece of input and a part's header.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace berth::http {

/// Its calls throw `invalid_request`.
class MultipartReader {
public:
    struct Item {
        enum class Kind : unsigned char { head, data, end_of_part, end };

        Kind kind = Kind::end;
        std::string text;  ///< A part's name, or some of its bytes.
        std::optional<std::string> filename;
    };

    explicit MultipartReader(std::string_view content_type);

    void feed(std::string_view bytes) { pending_ += bytes; }

    /// Nothing if it needs more input.
    std::optional<Item> next();

private:
    enum class Place : unsigned char { preamble, delimiter, body };

    std::optional<Item> read_head();

    std::string delimiter_;
    std::string pending_ = "\r\n";
    Place place_ = Place::preamble;
};

}  // namespace berth::http
