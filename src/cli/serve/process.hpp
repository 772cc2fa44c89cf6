// What `berth serve` is in every role.
#pragma once

#include "cli/config.hpp"
#include "http/server.hpp"
#include "worker/local_worker.hpp"

namespace berth::cli {

/// It has the data directory to itself, and its listener is open.
struct ServerProcess {
    const Config& config;
    Fd signals;
    http::Listener listener;

    /// Tells the commands on this host where it listens. Call it once all that can fail to open is open.
    std::function<void()> publish;

    network::Options network() const;
    std::shared_ptr<storage::SnapshotStore> open_objects() const;
    worker::WorkerOptions worker_options(std::shared_ptr<storage::SnapshotStore> objects) const;
};

/// Exits with the result of `daemon`. All state is safe against a crash, so work that is still under way is not
/// awaited.
Task<> exit_with(Task<int> daemon);

/// Throws unless the file holds a secret that is long enough.
std::string read_join_token(const Path& file);

void serve_api(ServerProcess& process);
void serve_worker(ServerProcess& process);

}  // namespace berth::cli
