#include "model/templates/template_ref.hpp"

#include <algorithm>

namespace berth {
namespace {

bool is_name(std::string_view text) {
    return !text.empty() && text.size() <= 255 && std::ranges::all_of(to_lower(text), [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.' || c == '_' || c == '-';
    });
}

bool is_digest_prefix(std::string_view text) {
    constexpr std::string_view algorithm = "sha256:";
    if (!text.starts_with(algorithm)) return false;
    text.remove_prefix(algorithm.size());
    return text.size() >= 12 && text.size() <= 64 && is_lower_hex(text);
}

}  // namespace

std::optional<TemplateRef> TemplateRef::try_parse(std::string_view text) {
    const std::size_t end = text.find_first_of(":@");
    TemplateRef reference{std::string(text.substr(0, end)), "latest", ""};
    bool valid = is_name(reference.name);
    if (end != std::string_view::npos && text[end] == ':') {
        reference.tag = text.substr(end + 1);
        valid = valid && is_name(reference.tag);
    } else if (end != std::string_view::npos) {
        reference.tag.clear();
        reference.digest_prefix = to_lower(text.substr(end + 1));
        valid = valid && is_digest_prefix(reference.digest_prefix);
    }
    return valid ? std::optional(reference) : std::nullopt;
}

TemplateRef TemplateRef::parse(std::string_view text) {
    if (const std::optional<TemplateRef> reference = try_parse(text)) return *reference;
    throw invalid_field("template", "must be NAME, NAME:TAG or NAME@sha256:HEX, not " + quote(text));
}

std::string canonical_template_name(std::string_view name) { return std::string(name == "seed" ? "base" : name); }

}  // namespace berth
