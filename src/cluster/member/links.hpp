// A worker's connections: one to each replica that it has heard of.
#pragma once

#include "cluster/member/steward.hpp"
#include "cluster/trust.hpp"

namespace berth::cluster {

/// Trades the token for a certificate. Throws `unauthorized` if either side has another token.
Task<Credentials> join(Threads& threads, std::string address, std::string token, std::string name,
                       std::string mark = "");

class Links {
public:
    /// `seeds` are dialled while there is no connection. Each is `HOST:PORT`, and may lead to any replica.
    Links(const Executor& executor, Threads& threads, Steward& steward, const Credentials& credentials,
          std::vector<std::string> seeds);

    /// Dials the replicas that are missing, and hangs up on those that have left.
    void follow_roster();

    /// Each time starting with another.
    std::vector<std::shared_ptr<Wire>> wires();
    Task<bool> wait_for_one(Deadline deadline);

    void notify_all(const std::string& name, const json::value& body = nullptr);

    /// Sends each only if it has changed.
    void publish(const std::string& name, json::value body);

    void close_streams();

    /// For good.
    void hang_up();

    /// Why the last attempt to connect failed.
    const std::string& complaint() const { return complaint_; }

private:
    struct Link {
        std::shared_ptr<Wire> wire;
        std::shared_ptr<Streams> streams;
    };

    void dial(const std::string& address);
    Task<> attend(std::string address);
    Task<> converse(std::string address);

    Executor executor_;
    TaskGroup tasks_;
    Threads& threads_;
    Steward& steward_;
    TlsContext context_;
    std::vector<std::string> seeds_;
    std::map<std::int64_t, Link> links_;
    std::set<std::string> dialled_;
    std::map<std::string, json::value> published_;
    std::size_t turn_ = 0;
    bool hung_up_ = false;
    std::string complaint_;
    Signal linked_;
};

}  // namespace berth::cluster
