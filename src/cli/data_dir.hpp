// The files by which a server and the commands on its host find each other.
#pragma once

#include "base/files.hpp"
#include "base/record.hpp"

namespace berth::cli {

/// Valid while the lock is held.
struct ServerRecord {
    int pid = 0;
    std::string url;
};
BERTH_RECORD(ServerRecord, pid, url)

struct DataDir {
    Path root;

    Path lock() const { return root / "server.lock"; }
    Path token() const { return root / "admin.token"; }
    Path log() const { return root / "server.log"; }
    Path database() const { return root / "berth.db"; }

    /// Creates it, for root alone. Throws unless this process is root.
    void create() const;

    /// Held by the server for its whole life, with its record inside. Throws if another server has it.
    Fd claim() const;
    static void publish(const Fd& claim, const ServerRecord& record);

    /// Nothing if no server runs. One that is still starting has an empty URL.
    std::optional<ServerRecord> running_server() const;
};

}  // namespace berth::cli
