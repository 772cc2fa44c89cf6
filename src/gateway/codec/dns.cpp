#include "gateway/codec/dns.hpp"

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers): without it, ldns defines `bool` itself.

#include <limits>
// clang-format off
#include <ldns/ldns.h>
// clang-format on

#include <algorithm>
#include <memory>

#include "base/text.hpp"
#include "channel/frame.hpp"
#include "model/network/host_name.hpp"

namespace berth::gateway::dns {
namespace {

using channel::append_big_endian;
using channel::read_big_endian;

constexpr std::size_t header_size = 12;
constexpr std::size_t max_aliases = 8;
constexpr std::size_t max_addresses = 12;
constexpr std::size_t max_records = 256;

constexpr std::uint64_t is_response = 0x8000;
constexpr std::uint64_t opcode = 0x7800;
constexpr std::uint64_t is_truncated = 0x0200;
constexpr std::uint64_t wants_recursion = 0x0100;
constexpr std::uint64_t has_recursion = 0x0080;

enum Word : std::uint8_t { id_word, flags, questions, answers, authorities, additions };

std::uint64_t word(std::string_view message, Word index) { return read_big_endian(message.substr(2UL * index, 2)); }

using Record = std::unique_ptr<ldns_rr, decltype(&ldns_rr_free)>;

/// Null if it is malformed.
Record read_record(std::string_view message, std::size_t& position, ldns_pkt_section section) {
    ldns_rr* record = nullptr;
    const auto* wire = reinterpret_cast<const std::uint8_t*>(message.data());
    if (ldns_wire2rr(&record, wire, message.size(), &position, section) != LDNS_STATUS_OK) record = nullptr;
    return {record, ldns_rr_free};
}

std::string_view bytes_of(const ldns_rdf* field) {
    if (field == nullptr) return {};
    return {reinterpret_cast<const char*>(ldns_rdf_data(field)), ldns_rdf_size(field)};
}

/// A dot inside a label is escaped, so that it cannot pass for a separator.
std::string text_of(const ldns_rdf* name) {
    std::string text;
    for (std::string_view rest = bytes_of(name); !rest.empty() && rest[0] != 0;) {
        const std::string_view label = rest.substr(1, static_cast<std::uint8_t>(rest[0]));
        if (!text.empty()) text += '.';
        text += join(split(label, '.'), "\\.");
        rest.remove_prefix(1 + label.size());
    }
    return to_lower(text);
}

void follow_aliases(const std::vector<Record>& records, std::string name, Answer& answer) {
    answer.ttl = std::numeric_limits<std::uint32_t>::max();
    for (std::size_t step = 0; step <= max_aliases; ++step) {
        const ldns_rdf* alias = nullptr;
        for (const Record& record : records) {
            if (ldns_rr_get_class(record.get()) != LDNS_RR_CLASS_IN || text_of(ldns_rr_owner(record.get())) != name)
                continue;
            answer.ttl = std::min(answer.ttl, ldns_rr_ttl(record.get()));
            const ldns_rdf* data = ldns_rr_rdf(record.get(), 0);
            if (ldns_rr_get_type(record.get()) == LDNS_RR_TYPE_CNAME) alias = data;
            if (ldns_rr_get_type(record.get()) == LDNS_RR_TYPE_A && bytes_of(data).size() == 4 &&
                answer.addresses.size() < max_addresses) {
                answer.addresses.emplace_back(static_cast<std::uint32_t>(read_big_endian(bytes_of(data))));
            }
        }
        if (alias == nullptr) return;
        answer.addresses.clear();
        name = text_of(alias);
    }
    answer.status = Status::failed;
}

}  // namespace

std::optional<Query> parse_query(std::string_view bytes) {
    if (bytes.size() < header_size || (word(bytes, flags) & is_response) != 0) return std::nullopt;
    Query query{.echo = std::string(bytes.substr(0, header_size))};
    std::size_t position = header_size;
    const Record question = read_record(bytes, position, LDNS_SECTION_QUESTION);
    const ldns_rdf* name = question ? ldns_rr_owner(question.get()) : nullptr;
    // The question is echoed as it came, so its name must not be compressed.
    if (name == nullptr || position != header_size + bytes_of(name).size() + 4 || bytes_of(name).size() > 255 ||
        !bytes.substr(header_size).starts_with(bytes_of(name))) {
        return query;
    }

    query.echo = bytes.substr(0, position);
    query.shown = text_of(name);
    query.name = canonical_name(query.shown).value_or("");
    if (ldns_rr_get_class(question.get()) == LDNS_RR_CLASS_IN) {
        if (ldns_rr_get_type(question.get()) == LDNS_RR_TYPE_A) query.type = Type::a;
        if (ldns_rr_get_type(question.get()) == LDNS_RR_TYPE_AAAA) query.type = Type::aaaa;
    }
    // Only EDNS may follow, which is the root's name and type 41. What it holds is of no use here.
    constexpr std::string_view edns{"\0\0\x29", 3};
    constexpr std::size_t edns_header = 11;
    const std::string_view rest = bytes.substr(position);
    const bool has_edns = rest.starts_with(edns) && rest.size() >= edns_header &&
                          rest.size() == edns_header + read_big_endian(rest.substr(edns_header - 2, 2));
    query.well_formed = (word(bytes, flags) & opcode) == 0 && word(bytes, questions) == 1 &&
                        word(bytes, answers) == 0 && word(bytes, authorities) == 0 &&
                        word(bytes, additions) == (has_edns ? 1 : 0) && (has_edns || rest.empty());
    return query;
}

std::string make_reply(const Query& query, const Answer& answer) {
    const std::size_t count = std::min(answer.addresses.size(), max_addresses);
    std::string reply = query.echo.substr(0, 2);
    append_big_endian(reply,
                      is_response | has_recursion | (word(query.echo, flags) & (opcode | wants_recursion)) |
                          static_cast<std::uint64_t>(answer.status),
                      2);
    append_big_endian(reply, query.echo.size() > header_size ? 1 : 0, 2);
    append_big_endian(reply, count, 2);
    append_big_endian(reply, 0, 4);
    reply += query.echo.substr(header_size);
    for (std::size_t i = 0; i < count; ++i) {
        append_big_endian(reply, 0xc00c'0001'0001, 6);  // The question's name, type A, class IN.
        append_big_endian(reply, answer.ttl, 4);
        append_big_endian(reply, 4, 2);
        append_big_endian(reply, answer.addresses[i].v4(), 4);
    }
    return reply;
}

std::string make_query(std::uint16_t id, const std::string& name) {
    std::string query;
    append_big_endian(query, id, 2);
    append_big_endian(query, wants_recursion, 2);
    append_big_endian(query, 0x0001'0000'0000'0000, 8);  // One question.
    for (const std::string& label : split(name, '.')) query.append(1, static_cast<char>(label.size())).append(label);
    append_big_endian(query, 0x00'0001'0001, 5);  // The root, type A, class IN.
    return query;
}

std::optional<Answer> parse_answer(std::string_view bytes, std::uint16_t id, const std::string& name) {
    if (bytes.size() < header_size || word(bytes, id_word) != id || (word(bytes, flags) & is_response) == 0 ||
        word(bytes, questions) != 1) {
        return std::nullopt;
    }
    std::size_t position = header_size;
    const Record question = read_record(bytes, position, LDNS_SECTION_QUESTION);
    if (!question || text_of(ldns_rr_owner(question.get())) != name ||
        ldns_rr_get_type(question.get()) != LDNS_RR_TYPE_A)
        return std::nullopt;

    const auto status = static_cast<Status>(word(bytes, flags) & 0xfU);
    if (status == Status::no_such_name) return Answer{status};
    if (status != Status::ok || (word(bytes, flags) & is_truncated) != 0)
        return Answer{.truncated = status == Status::ok};
    std::vector<Record> records;
    while (records.size() < std::min(word(bytes, answers), max_records)) {
        if (!records.emplace_back(read_record(bytes, position, LDNS_SECTION_ANSWER))) return Answer{};
    }
    Answer answer{Status::ok};
    follow_aliases(records, name, answer);
    return answer;
}

}  // namespace berth::gateway::dns
