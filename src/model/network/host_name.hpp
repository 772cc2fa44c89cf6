// Host names. Each has one canonical form, and only that form is matched, resolved, certified or sent on.
#pragma once

#include "model/network/address.hpp"

namespace berth {

/// Lower case, without the final dot. Nothing unless the labels have 1 to 63 letters, digits, `-` or `_`, and the last
/// is not a number, which some resolvers would read as an address.
std::optional<std::string> canonical_name(std::string_view text);

/// Like `canonical_name`, for a name that a person wrote: an international one becomes its `xn--` form.
std::optional<std::string> typed_name(std::string_view text);

/// Whether `name` is `pattern`, or lies at any depth under a pattern such as `*.example.com`. Both are canonical.
bool name_matches(std::string_view pattern, std::string_view name);

/// The host and port of a URL or a `Host` header.
struct Authority {
    std::string name;  ///< Empty if it is an address.
    std::optional<Address> address;
    std::optional<std::uint16_t> port;

    static std::optional<Authority> parse(std::string_view text);

    /// Whether traffic to it stays on this host, by its name or its address.
    bool is_loopback() const;

    std::string str() const;
    bool operator==(const Authority&) const = default;
};

}  // namespace berth
