// Plain structs to and from JSON, for what Berth stores and for what its programs say to each other.
//
// BERTH_RECORD and BERTH_ENUM make the member names part of a format, so a member that is renamed keeps its key through
// BERTH_KEYS. A missing key keeps its default and an unknown key is ignored, so one may be added.
#pragma once

#include <array>
#include <boost/describe.hpp>
#include <boost/json/value.hpp>
#include <boost/mp11/algorithm.hpp>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/ids.hpp"
#include "base/time.hpp"

#define BERTH_RECORD(Type, ...) BOOST_DESCRIBE_STRUCT(Type, (), (__VA_ARGS__))
/// Takes pairs of a member's name and its key.
#define BERTH_KEYS(Type, ...)                                                               \
    constexpr auto record_keys(const Type* /*record*/) {                                    \
        return std::to_array<std::pair<std::string_view, std::string_view>>({__VA_ARGS__}); \
    }
#define BERTH_ENUM(Type, ...)                       \
    enum class Type : std::uint8_t { __VA_ARGS__ }; \
    BOOST_DESCRIBE_ENUM(Type, __VA_ARGS__)

namespace berth {

namespace json = boost::json;

/// Parses with a bound on nesting. Throws `invalid_request`.
json::value parse_json(std::string_view text);

/// For a client's or a guest's text. It also bounds the number of values, each of which takes many times its text.
json::value parse_untrusted_json(std::string_view text, std::size_t max_values = 20'000);
std::string to_text(const json::value& value);

template <class E>
    requires std::is_enum_v<E>
std::string name_of(E value) {
    return boost::describe::enum_to_string(value, "");
}

template <class E>
std::optional<E> enum_named(std::string_view name) {
    std::optional<E> found;
    boost::mp11::mp_for_each<boost::describe::describe_enumerators<E>>([&](auto enumerator) {
        if (name == enumerator.name) found = enumerator.value;
    });
    return found;
}

/// A string that need not be UTF-8, such as a file's name. It travels as base64.
struct Bytes {
    std::string value;
};

namespace record_detail {

template <class T, template <class...> class Template>
constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class T, class Visit>
void for_each_member(Visit visit) {
    boost::mp11::mp_for_each<boost::describe::describe_members<T, boost::describe::mod_public>>(visit);
}

template <class T>
std::string_view key_of(std::string_view member) {
    if constexpr (requires { record_keys(static_cast<const T*>(nullptr)); }) {
        for (const auto& [name, key] : record_keys(static_cast<const T*>(nullptr))) {
            if (name == member) return key;
        }
    }
    return member;
}

template <class T>
const T& expect(const T* value) {
    if (value == nullptr) throw Error(Code::internal, "a record holds a value of the wrong type");
    return *value;
}

template <class T>
T integer_from(const json::value& value) {
    const auto fitted = [](auto number) {
        return static_cast<T>(expect(std::in_range<T>(number) ? &number : nullptr));
    };
    return value.is_uint64() ? fitted(value.get_uint64()) : fitted(expect(value.if_int64()));
}

}  // namespace record_detail

template <class T>
json::value to_json(const T& value) {
    using namespace record_detail;
    if constexpr (is_a<T, std::optional>) {
        return value ? to_json(*value) : json::value();
    } else if constexpr (is_a<T, std::vector>) {
        json::array items;
        for (const auto& item : value) items.push_back(to_json(item));
        return items;
    } else if constexpr (is_a<T, std::map>) {
        json::object items;
        for (const auto& [key, item] : value) items[key] = to_json(item);
        return items;
    } else if constexpr (is_a<T, Id>) {
        return value.empty() ? json::value() : json::value(value.str());
    } else if constexpr (std::is_same_v<T, Millis>) {
        return value.count();
    } else if constexpr (std::is_same_v<T, Bytes>) {
        return json::value(to_base64(value.value));
    } else if constexpr (std::is_same_v<T, Reason>) {
        return json::value(spell(value));
    } else if constexpr (std::is_enum_v<T>) {
        return json::value(name_of(value));
    } else if constexpr (boost::describe::has_describe_members<T>::value) {
        json::object members(
            boost::mp11::mp_size<boost::describe::describe_members<T, boost::describe::mod_public>>::value);
        for_each_member<T>([&](auto member) {
            if (json::value item = to_json(value.*member.pointer); !item.is_null())
                members.emplace(key_of<T>(member.name), std::move(item));
        });
        return members;
    } else {
        return json::value(value);
    }
}

/// Throws if `value` has another shape. Safe on untrusted input.
template <class T>
T from_json(const json::value& value) {
    using namespace record_detail;
    if constexpr (std::is_same_v<T, json::value>) {
        return value;
    } else if constexpr (is_a<T, std::optional>) {
        return value.is_null() ? T() : T(from_json<typename T::value_type>(value));
    } else if constexpr (is_a<T, std::vector>) {
        T items;
        for (const auto& item : expect(value.if_array())) items.push_back(from_json<typename T::value_type>(item));
        return items;
    } else if constexpr (is_a<T, std::map>) {
        T items;
        for (const auto& item : expect(value.if_object())) {
            items.emplace(item.key(), from_json<typename T::mapped_type>(item.value()));
        }
        return items;
    } else if constexpr (is_a<T, Id>) {
        return value.is_null() ? T() : T::parse(expect(value.if_string()));
    } else if constexpr (std::is_same_v<T, Millis>) {
        return Millis(from_json<std::int64_t>(value));
    } else if constexpr (std::is_same_v<T, Bytes>) {
        const std::optional<std::string> bytes = from_base64(expect(value.if_string()));
        return {expect(bytes ? &*bytes : nullptr)};
    } else if constexpr (std::is_same_v<T, std::string>) {
        return std::string(expect(value.if_string()));
    } else if constexpr (std::is_same_v<T, json::object>) {
        return expect(value.if_object());
    } else if constexpr (std::is_same_v<T, bool>) {
        return expect(value.if_bool());
    } else if constexpr (std::is_integral_v<T>) {
        return integer_from<T>(value);
    } else if constexpr (std::is_same_v<T, Reason>) {
        return reason_spelt(expect(value.if_string()));
    } else if constexpr (std::is_enum_v<T>) {
        const std::optional<T> found = enum_named<T>(expect(value.if_string()));
        return expect(found ? &*found : nullptr);
    } else {
        T result{};
        const json::object& members = expect(value.if_object());
        for_each_member<T>([&](auto member) {
            if (const json::value* item = members.if_contains(key_of<T>(member.name))) {
                result.*member.pointer = from_json<std::remove_cvref_t<decltype(result.*member.pointer)>>(*item);
            }
        });
        return result;
    }
}

template <class T>
std::string encode(const T& value) {
    return to_text(to_json(value));
}

template <class T>
T decode(std::string_view text) {
    return from_json<T>(parse_json(text));
}

/// An Error as plain data.
struct Failure {
    std::string code;
    std::string message;
    Reason reason = Reason::none;

    static Failure from(const Error& error);

    /// The texts are made printable, since a guest may have written them.
    Error to_error() const;
};
BERTH_RECORD(Failure, code, message, reason)

}  // namespace berth
