// A form, which gives the same parts however it is cut into pieces.
#include "http/multipart.hpp"

#include "base/error.hpp"
#include "fuzz.hpp"

namespace berth {
namespace {

std::string parts_of(std::string_view input, std::size_t piece) {
    using Kind = http::MultipartReader::Item::Kind;
    std::string seen;
    std::size_t complete = 0;
    try {
        http::MultipartReader form("multipart/form-data; boundary=x");
        for (; !input.empty(); input.remove_prefix(std::min(piece, input.size()))) {
            form.feed(input.substr(0, piece));
            while (const auto item = form.next()) {
                if (item->kind == Kind::end) return seen;
                seen += item->kind == Kind::data ? item->text : "<" + item->text + item->filename.value_or("-") + ">";
                if (item->kind != Kind::data) complete = seen.size();
            }
        }
    } catch (const Error&) {
        return seen + "refused";
    }
    return seen.substr(0, complete);
}

}  // namespace

void fuzz(std::string_view input) {
    if (input.empty()) return;
    const std::size_t piece = 1 + static_cast<unsigned char>(input[0]);
    require(parts_of(input.substr(1), piece) == parts_of(input.substr(1), input.size()), "pieces make no difference");
}

}  // namespace berth
