#include "api/core/fields.hpp"

#include <algorithm>

#include "api/core/schemas.hpp"
#include "model/spelling.hpp"

namespace berth::api {

Field Field::as(std::string_view schema_name) const { return described_by(&all_schemas().at(schema_name)); }

Field Field::described_by(const json::value* schema) const {
    Field described(value_, path_);
    if (schema != nullptr && schema->is_object()) described.schema_ = resolve_schema(schema->if_object(), value_);
    return described;
}

const json::value* Field::keyword(std::string_view name) const {
    return schema_ != nullptr ? schema_->if_contains(name) : nullptr;
}

/// Without one, the limit of the whole body applies.
std::size_t Field::size_limit(std::string_view name) const {
    const json::value* limit = keyword(name);
    return limit != nullptr ? limit->to_number<std::size_t>() : std::numeric_limits<std::size_t>::max();
}

Error Field::wrong_type(const std::string& expected) const {
    const std::string name = path_.empty() ? "the body" : path_;
    return {Code::wrong_shape, name + (*this ? " must be " : " is missing: expected ") + expected, {{"field", path_}}};
}

const json::value& Field::raw() const {
    if (!*this) throw wrong_type("a value");
    return *value_;
}

const json::object* Field::object() const {
    if (*this && !value_->is_object()) throw wrong_type("an object");
    return *this ? value_->if_object() : nullptr;
}

Field Field::operator[](std::string_view name) const {
    const json::object* members = object();
    const json::value* properties = keyword("properties");
    return Field(members != nullptr ? members->if_contains(name) : nullptr,
                 (path_.empty() ? "" : path_ + ".") + printable(name))
        .described_by(properties != nullptr ? properties->as_object().if_contains(name)
                                            : keyword("additionalProperties"));
}

std::vector<std::pair<std::string, Field>> Field::members(std::size_t most) const {
    std::vector<std::pair<std::string, Field>> found;
    const json::object* all = object();
    if (all == nullptr) return found;
    if (all->size() > most) throw invalid("has more than " + std::to_string(most) + " entries");
    for (const auto& member : *all) found.emplace_back(member.key(), (*this)[member.key()]);
    return found;
}

std::vector<Field> Field::items(std::size_t most) const {
    std::vector<Field> found;
    if (!*this) return found;
    if (!value_->is_array()) throw wrong_type("an array");
    if (value_->get_array().size() > most) throw invalid("has more than " + std::to_string(most) + " items");
    for (const json::value& item : value_->get_array())
        found.push_back(Field(&item, path_ + "[" + std::to_string(found.size()) + "]").described_by(keyword("items")));
    return found;
}

void Field::refuse_unknown() const {
    if (!*this) return;
    if (value_->is_array() && keyword("items") != nullptr) {
        for (const Field& item : items()) item.refuse_unknown();
    }
    if (const json::value* properties = keyword("properties"); properties != nullptr && value_->is_object()) {
        std::vector<std::string> names;
        for (const auto& property : properties->as_object()) names.emplace_back(property.key());
        allow_only(names);
    }
    if (schema_ == nullptr || !value_->is_object()) return;
    for (const auto& member : value_->get_object()) {
        if (member.value().is_structured()) (*this)[member.key()].refuse_unknown();
    }
}

void Field::allow_only(const std::vector<std::string>& names) const {
    const json::object* all = object();
    if (all == nullptr) return;
    for (const auto& member : *all) {
        if (member.value().is_null() || std::ranges::count(names, std::string_view(member.key())) != 0) continue;
        const std::string path = (*this)[member.key()].path();
        throw Error(Code::wrong_shape, path + " is unknown: " + suggest(member.key(), names), {{"field", path}});
    }
}

std::string Field::text(std::size_t most_bytes) const {
    if (!*this || !value_->is_string()) throw wrong_type("a string");
    const std::string_view content = value_->get_string();
    if (content.size() > most_bytes) throw invalid("is longer than " + std::to_string(most_bytes) + " bytes");
    if (content.contains('\0')) throw invalid("must not contain NUL");
    return std::string(content);
}

std::int64_t Field::integer(std::int64_t least, std::int64_t most) const {
    if (!*this || (!value_->is_int64() && !value_->is_uint64())) throw wrong_type("an integer");
    if (!value_->is_int64() || value_->get_int64() < least || value_->get_int64() > most) {
        // A maximum of that size only keeps sums from overflowing.
        if (most >= 1LL << 40 && value_->is_int64() && value_->get_int64() < least)
            throw invalid("must be at least " + std::to_string(least));
        throw invalid("must be between " + std::to_string(least) + " and " + std::to_string(most));
    }
    return value_->get_int64();
}

std::int64_t Field::integer() const {
    using Range = std::numeric_limits<std::int64_t>;
    const json::value* least = keyword("minimum");
    const json::value* most = keyword("maximum");
    return integer(least != nullptr ? least->as_int64() : Range::min(),
                   most != nullptr ? most->as_int64() : Range::max());
}

bool Field::boolean() const {
    if (!*this || !value_->is_bool()) throw wrong_type("true or false");
    return value_->get_bool();
}

Millis Field::duration() const {
    const std::optional<Millis> parsed = parse_duration(text(24));
    if (!parsed) throw invalid("must be a positive number and a unit, such as 30s, 1.5m, 2h or 7d");
    return *parsed;
}

std::string Field::one_of(const std::vector<std::string>& choices) const {
    std::string content = text(256);
    if (std::ranges::count(choices, content) == 0)
        throw invalid("must be one of " + join(choices, ", ") + ", not " + quote(content));
    return content;
}

std::string Field::one_of() const {
    std::vector<std::string> choices;
    if (const json::value* listed = keyword("enum")) {
        for (const json::value& choice : listed->as_array()) {
            if (choice.is_string()) choices.emplace_back(choice.get_string());
        }
    }
    return one_of(choices);
}

std::optional<std::string> Field::optional_text(std::size_t most_bytes) const {
    return *this ? std::optional(text(most_bytes)) : std::nullopt;
}

std::optional<std::int64_t> Field::optional_integer(std::int64_t least, std::int64_t most) const {
    return *this ? std::optional(integer(least, most)) : std::nullopt;
}

}  // namespace berth::api
