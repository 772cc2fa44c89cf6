// DNS messages. Nothing of a guest's query is passed on but its canonical name, and nothing of an answer but addresses.
#pragma once

#include <vector>

#include "model/network/address.hpp"

namespace berth::gateway::dns {

enum class Status : std::uint8_t { ok = 0, malformed = 1, failed = 2, no_such_name = 3, not_implemented = 4 };
enum class Type : std::uint8_t { a, aaaa, other };

struct Query {
    std::string echo;  ///< Its header and its question, for the reply.
    std::string name;  ///< Canonical, or empty if it is no host name.
    std::string shown;
    Type type = Type::other;
    bool well_formed = false;  ///< One question, and nothing after it but EDNS.
};

/// Nothing if it deserves no reply.
std::optional<Query> parse_query(std::string_view bytes);

struct Answer {
    Status status = Status::failed;
    std::vector<Address> addresses;
    std::uint32_t ttl = 0;
    bool truncated = false;
};

/// It always fits in 512 bytes.
std::string make_reply(const Query& query, const Answer& answer);

/// Asks for the A records of a canonical name.
std::string make_query(std::uint16_t id, const std::string& name);

/// The addresses at the end of the question's own chain of aliases. Nothing if `bytes` do not answer `make_query`.
std::optional<Answer> parse_answer(std::string_view bytes, std::uint16_t id, const std::string& name);

}  // namespace berth::gateway::dns
