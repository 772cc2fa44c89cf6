// What a model may do through `berth mcp`. It reaches only the sandboxes and snapshots that it has made, and has no
// say in their template, size, policy or secrets. Calls may come from several threads.
#pragma once

#include <mutex>
#include <set>
#include <stop_token>

#include "api/core/fields.hpp"
#include "cli/client/api_client.hpp"

namespace berth::cli {

struct WorkbenchOptions {
    json::object sandbox;  ///< The body of every create.
    std::int64_t max_sandboxes = 8;
    std::int64_t max_snapshots = 16;
    bool has_desktop = false;
};

class Workbench {
public:
    Workbench(Endpoint endpoint, WorkbenchOptions options)
        : endpoint_(std::move(endpoint)), options_(std::move(options)) {}

    /// What the launcher has fixed, in words for the model.
    std::string describe() const;

    bool has_desktop() const { return options_.has_desktop; }

    /// Throws what the model should be told.
    json::object call(const std::string& tool, const api::Field& arguments, const std::stop_token& stop);

    /// Deletes all that it has made. False if some of that is left.
    bool clear();

private:
    struct Owned {
        const char* noun;
        std::set<std::string> ids;
        std::int64_t promised = 0;
    };

    std::string own(const Owned& owned, const api::Field& id) const;
    ScopeExit make_room(Owned& owned, std::int64_t count, std::int64_t most);
    void adopt(Owned& owned, const json::value& id);
    void remove(ApiClient& client, Owned& owned, const std::string& id);

    json::object create(ApiClient& client, const api::Field& arguments);
    json::object list(ApiClient& client);
    json::object fork(ApiClient& client, const std::string& path, const api::Field& arguments);
    json::object snapshot(ApiClient& client, const std::string& path);

    Endpoint endpoint_;
    WorkbenchOptions options_;
    mutable std::mutex mutex_;
    Owned sandboxes_{"sandbox"};
    Owned snapshots_{"snapshot"};
};

}  // namespace berth::cli
