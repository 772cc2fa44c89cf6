// IP addresses and ranges. An IPv6 address that embeds an IPv4 one (mapped, compatible, NAT64, 6to4) is that address.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace berth {

/// Not aligned to 16 bytes, because clang 19 misplaces such a parameter in a coroutine's frame.
using AddressBits __attribute__((aligned(8))) = unsigned __int128;

class Address {
public:
    Address() = default;
    explicit Address(std::uint32_t v4) : bits_(v4) {}

    /// Four decimal numbers without leading zeros, or IPv6 without brackets.
    static std::optional<Address> parse(std::string_view text);

    bool is_v6() const { return v6_; }
    std::uint32_t v4() const { return static_cast<std::uint32_t>(bits_); }
    std::string str() const;
    bool operator==(const Address&) const = default;
    std::strong_ordering operator<=>(const Address&) const = default;

private:
    friend class Cidr;

    AddressBits bits_ = 0;
    bool v6_ = false;
};

static_assert(alignof(Address) == 8);

class Cidr {
public:
    /// `ADDRESS/LENGTH`, or one address. Bits past the length are cleared.
    static std::optional<Cidr> parse(std::string_view text);

    bool contains(const Address& address) const;
    bool contains(const Cidr& other) const { return length_ <= other.length_ && contains(other.first_); }
    bool is_single() const { return host_bits() == 0; }
    /// Of one that is not single.
    std::array<Cidr, 2> halves() const;
    const Address& first() const { return first_; }
    std::string str() const { return first_.str() + "/" + std::to_string(length_); }

private:
    friend class Address;

    unsigned host_bits() const { return (first_.v6_ ? 128 : 32) - length_; }
    unsigned __int128 mask() const;
    void unwrap_v4();

    Address first_;
    unsigned length_ = 0;
};

struct SocketAddress {
    Address address;
    std::uint16_t port = 0;

    /// `ADDRESS:PORT` in IPv4, or the address alone if there is a `fallback` port.
    static std::optional<SocketAddress> parse(std::string_view text, std::uint16_t fallback = 0);

    std::string str() const { return address.str() + ":" + std::to_string(port); }
    auto operator<=>(const SocketAddress&) const = default;
};

/// A decimal number from 1 to 65535.
std::optional<std::uint16_t> parse_port(std::string_view text);

}  // namespace berth
