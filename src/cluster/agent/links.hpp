// A worker's connections: one to each replica that it has heard of.
#pragma once

#include "cluster/agent/requests.hpp"

namespace berth::cluster {

class Links {
public:
    /// `seeds` are dialled while there is no connection. Each may lead to any replica.
    Links(TaskGroup& tasks, Dialer dialer, std::vector<std::string> seeds, NodeAgent& agent, Requests& requests)
        : tasks_(tasks), dialer_(std::move(dialer)), seeds_(std::move(seeds)), agent_(agent), requests_(requests) {}

    /// Dials the replicas that are missing, and hangs up on those that have left.
    void follow_roster();

    /// Each time starting with another.
    std::vector<std::shared_ptr<Connection>> connections();
    Task<bool> wait_for_one(Deadline deadline);

    template <class Body>
    void notify_all(Notice<Body> notice, const std::type_identity_t<Body>& body) {
        for (const auto& [replica, link] : links_) link->notify(notice, body);
    }

    /// Sends it only if it has changed, and again on each new connection.
    template <class Body>
    void publish(Notice<Body> notice, const Body& body) {
        publish_json(notice.name, to_json(body));
    }

    void close_streams();

    /// For good.
    void hang_up();

    /// Why the last attempt to connect failed.
    const std::string& complaint() const { return complaint_; }

private:
    void publish_json(const std::string& name, json::value body);
    void dial(const std::string& address);
    Task<> attend(std::string address);
    Task<> converse(std::string address);

    TaskGroup& tasks_;
    Dialer dialer_;
    std::vector<std::string> seeds_;
    NodeAgent& agent_;
    Requests& requests_;
    std::map<std::int64_t, std::shared_ptr<Connection>> links_;
    std::set<std::string> dialled_;
    std::map<std::string, json::value> published_;
    std::size_t turn_ = 0;
    bool hung_up_ = false;
    std::string complaint_;
    Signal linked_;
};

}  // namespace berth::cluster
