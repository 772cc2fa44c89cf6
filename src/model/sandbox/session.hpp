// What a token opens: a command that waits for its first attachment or has had it, a watch, or a port.
#pragma once

#include "model/command.hpp"

namespace berth {

BERTH_ENUM(SessionKind, process, terminal, file_watch, port, protocol)

struct Session {
    ProcessId id;
    std::string org;
    SandboxId sandbox;
    SessionKind kind = SessionKind::process;

    Command command;  ///< A watch uses its `user`.
    std::uint16_t port = 0;
    std::string protocol;
    bool awaits_browser = false;  ///< Its token is in a preview's link, which nobody has opened yet.
    Bytes path;
    bool recursive = false;

    std::string key_id;  ///< Of the API key that was given the token.
    std::string token_hash;
    Timestamp token_expires_at = 0;
    bool started = false;
    bool ended = false;
    bool revoked = false;
    std::int64_t attachments = 0;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;
    Timestamp expires_at = 0;

    bool runs_command() const { return kind == SessionKind::process || kind == SessionKind::terminal; }

    /// The id as clients know it, with the prefix of its kind.
    std::string public_id() const;

    /// From a public id of any kind. Throws `invalid_request`.
    static ProcessId parse_id(std::string_view text);
};
BERTH_RECORD(Session, id, org, sandbox, kind, command, port, protocol, awaits_browser, path, recursive, key_id,
             token_hash, token_expires_at, started, ended, revoked, attachments, created_at, updated_at, expires_at)

}  // namespace berth
