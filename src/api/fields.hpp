// Reads a client's JSON. A value of the wrong type is a 422 and one out of bounds a 400, and each names its field.
#pragma once

#include <initializer_list>

#include "base/record.hpp"

namespace berth::api {

/// A view of one value. Null counts as absent.
class Field {
public:
    Field(const json::value* value, std::string path) : value_(value), path_(std::move(path)) {}

    explicit operator bool() const { return value_ != nullptr && !value_->is_null(); }
    const std::string& path() const { return path_; }
    const json::value& raw() const;

    /// Every member of an absent object is absent.
    Field operator[](std::string_view name) const;
    std::vector<std::pair<std::string, Field>> members(std::size_t most) const;
    std::vector<Field> items(std::size_t most) const;

    /// Throws for any other member that is not null, and suggests the nearest name.
    void allow_only(const std::vector<std::string>& names) const;

    // These need the value to be there.
    std::string text(std::size_t most_bytes) const;
    std::int64_t integer(std::int64_t least, std::int64_t most) const;
    bool boolean() const;
    Millis duration() const;
    std::string one_of(std::initializer_list<std::string_view> choices) const;

    std::optional<std::string> optional_text(std::size_t most_bytes) const;
    std::optional<std::int64_t> optional_integer(std::int64_t least, std::int64_t most) const;
    bool boolean_or(bool fallback) const { return *this ? boolean() : fallback; }

    Error invalid(const std::string& problem) const { return invalid_field(path_, problem); }
    Error wrong_type(const std::string& expected) const;

private:
    const json::object* object() const;

    const json::value* value_;
    std::string path_;
};

}  // namespace berth::api
