// Reads a client's JSON. A value of the wrong type is a 422 and one out of bounds a 400, and each names its field.
#pragma once

#include <initializer_list>

#include "base/record.hpp"

namespace berth::api {

/// A view of one value, and of its schema if it has one. Null counts as absent.
///
/// The readers that take no bounds or choices get them from the schema. The others are for what has none, such as E2B's
/// bodies, and for a choice that depends on another field.
class Field {
public:
    Field(const json::value* value, std::string path) : value_(value), path_(std::move(path)) {}

    /// The same value, as described by that schema of schemas.json.
    Field as(std::string_view schema_name) const;

    explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
    const std::string& path() const { return path_; }
    const json::value& raw() const;

    /// Every member of an absent object is absent.
    Field operator[](std::string_view name) const;
    std::vector<std::pair<std::string, Field>> members(std::size_t most) const;
    std::vector<std::pair<std::string, Field>> members() const { return members(size_limit("maxProperties")); }
    std::vector<Field> items(std::size_t most) const;
    std::vector<Field> items() const { return items(size_limit("maxItems")); }

    /// Throws for a member, at any depth, of an object whose schema lists its properties and not that one.
    void refuse_unknown() const;

    /// Throws for any other member that is not null, and suggests the nearest name.
    void allow_only(const std::vector<std::string>& names) const;

    // These need the value to be there.
    std::string text(std::size_t most_bytes) const;
    std::string text() const { return text(size_limit("maxLength")); }
    std::int64_t integer(std::int64_t least, std::int64_t most) const;
    std::int64_t integer() const;
    bool boolean() const;
    Millis duration() const;
    std::string one_of(const std::vector<std::string>& choices) const;
    std::string one_of() const;

    std::optional<std::string> optional_text(std::size_t most_bytes) const;
    std::optional<std::string> optional_text() const { return *this ? std::optional(text()) : std::nullopt; }
    std::optional<std::int64_t> optional_integer() const { return *this ? std::optional(integer()) : std::nullopt; }
    std::optional<std::int64_t> optional_integer(std::int64_t least, std::int64_t most) const;
    bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }

    Error invalid(const std::string& problem) const { return invalid_field(path_, problem); }
    Error wrong_type(const std::string& expected) const;

private:
    const json::object* object() const;
    Field described_by(const json::value* schema) const;
    const json::value* keyword(std::string_view name) const;
    std::size_t size_limit(std::string_view name) const;

    const json::value* value_;
    std::string path_;
    const json::object* schema_ = nullptr;
};

}  // namespace berth::api
