#include "model/network/address.hpp"

#include <arpa/inet.h>

#include <array>

#include "base/text.hpp"

namespace berth {
namespace {

using Bits = unsigned __int128;

/// The IPv4 address follows the first `length` bits.
struct Embedding {
    Bits prefix;
    unsigned length;
};

constexpr auto embeddings = std::to_array<Embedding>({
    {0xffff, 96},                 // ::ffff:0:0/96
    {0xffff'0000, 96},            // ::ffff:0:0:0/96
    {0, 96},                      // ::/96
    {Bits{0x64ff9b} << 64U, 96},  // 64:ff9b::/96
    {0x2002, 16},                 // 2002::/16
});

std::optional<std::int64_t> parse_digits(std::string_view text) {
    if (text.size() > 5 || text.starts_with('-')) return std::nullopt;
    return parse_integer(text);
}

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
    const std::optional<Cidr> range = text.contains('/') ? std::nullopt : Cidr::parse(text);
    return range ? std::optional(range->first_) : std::nullopt;
}

std::string Address::str() const {
    const unsigned size = v6_ ? 16 : 4;
    std::array<std::uint8_t, 16> bytes{};
    for (unsigned i = 0; i < size; ++i) bytes.at(i) = static_cast<std::uint8_t>(bits_ >> (8 * (size - 1 - i)));
    std::array<char, INET6_ADDRSTRLEN> text{};
    return ::inet_ntop(v6_ ? AF_INET6 : AF_INET, bytes.data(), text.data(), text.size());
}

std::optional<Cidr> Cidr::parse(std::string_view text) {
    const std::size_t slash = text.find('/');
    const std::string written(text.substr(0, slash));
    Cidr range;
    range.first_.v6_ = written.contains(':');
    std::array<std::uint8_t, 16> bytes{};
    if (written.contains('\0') ||
        ::inet_pton(range.first_.v6_ ? AF_INET6 : AF_INET, written.c_str(), bytes.data()) != 1) {
        return std::nullopt;
    }
    const std::int64_t width = range.first_.v6_ ? 128 : 32;
    for (std::int64_t i = 0; i < width / 8; ++i) range.first_.bits_ = (range.first_.bits_ << 8U) | bytes.at(i);

    const std::int64_t length =
        slash == std::string_view::npos ? width : parse_digits(text.substr(slash + 1)).value_or(width + 1);
    if (length > width) return std::nullopt;
    range.length_ = static_cast<unsigned>(length);
    range.first_.bits_ &= range.mask();
    // :: and ::1 are IPv6's own.
    if (range.first_.v6_ && range.first_.bits_ > 1) range.unwrap_v4();
    return range;
}

void Cidr::unwrap_v4() {
    for (const auto& [prefix, length] : embeddings) {
        if (length_ < length || first_.bits_ >> (128 - length) != prefix) continue;
        first_ = Address(static_cast<std::uint32_t>(first_.bits_ >> (96 - length)));
        length_ = std::min(length_ - length, 32U);
        return;
    }
}

Bits Cidr::mask() const { return host_bits() == 128 ? 0 : ~Bits{0} << host_bits(); }

bool Cidr::contains(const Address& address) const {
    return address.v6_ == first_.v6_ && (address.bits_ & mask()) == first_.bits_;
}

std::array<Cidr, 2> Cidr::halves() const {
    Cidr lower = *this;
    ++lower.length_;
    Cidr upper = lower;
    upper.first_.bits_ |= AddressBits{1} << lower.host_bits();
    return {lower, upper};
}

std::optional<SocketAddress> SocketAddress::parse(std::string_view text, std::uint16_t fallback) {
    const std::size_t colon = text.find(':');
    const std::optional<Address> address = Address::parse(text.substr(0, colon));
    const std::uint16_t port =
        colon == std::string_view::npos ? fallback : parse_port(text.substr(colon + 1)).value_or(0);
    if (!address || port == 0) return std::nullopt;
    return SocketAddress{*address, port};
}

std::optional<std::uint16_t> parse_port(std::string_view text) {
    const std::int64_t port = parse_digits(text).value_or(0);
    return port >= 1 && port <= 65535 ? std::optional(static_cast<std::uint16_t>(port)) : std::nullopt;
}

}  // namespace berth
