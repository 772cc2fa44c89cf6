#include "base/record.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace berth {

json::value parse_json(std::string_view text) {
    json::parse_options options;
    options.max_depth = 32;
    json::error_code error;
    json::value value = json::parse(text, error, {}, options);
    if (error == json::error::too_deep) throw Error(Code::invalid_request, "the JSON is nested more than 32 deep");
    if (error) throw Error(Code::invalid_request, "malformed JSON: " + error.message());
    return value;
}

json::value parse_untrusted_json(std::string_view text) {
    constexpr std::size_t max_values = 20'000;
    std::size_t values = 0;
    bool in_string = false;
    for (std::size_t i = 0; i < text.size(); ++i) {
        const char c = text[i];
        if (c == '\\') ++i;
        if (c == '"') in_string = !in_string;
        if (!in_string && c == ',' && ++values > max_values) {
            throw Error(Code::invalid_request, "the JSON has more than " + std::to_string(max_values) + " values");
        }
    }
    return parse_json(text);
}

std::string to_text(const json::value& value) { return json::serialize(value); }

Failure Failure::from(const Error& error) {
    return {std::string(describe(error.code()).name), printable(error.what(), 2000), error.detail("reason")};
}

Error Failure::to_error() const {
    Error::Details details;
    if (!reason.empty()) details.emplace_back("reason", printable(reason));
    return {code_named(code), printable(message, 2000), details};
}

}  // namespace berth
