#include "model/sandbox/session.hpp"

namespace berth {
namespace {

/// In the order of SessionKind.
constexpr auto session_prefixes = std::to_array<std::string_view>({"proc_", "term_", "watch_", "port_", "proto_"});

}  // namespace

std::string Session::public_id() const {
    return std::string(session_prefixes.at(std::to_underlying(kind))) + id.str().substr(session_prefixes[0].size());
}

ProcessId Session::parse_id(std::string_view text) {
    for (const std::string_view prefix : session_prefixes) {
        if (text.starts_with(prefix) && is_uuid(text.substr(prefix.size())))
            return ProcessId::parse(std::string(session_prefixes[0]).append(text.substr(prefix.size())));
    }
    throw Error(Code::invalid_request, quote(text) + " is not a valid session id");
}

}  // namespace berth
