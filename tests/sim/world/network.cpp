#include "world/network.hpp"

#include "cluster/transport/framed.hpp"

namespace berth::sim {

/// One direction of a connection.
struct Network::Flow {
    Flow(Process& sender, Process& receiver) : from(sender), to(receiver) {}

    Process& from;
    Process& to;
    std::string on_the_way;
    bool sender_closed = false;
    bool pumping = false;
    std::string arrived;
    bool ended = false;
    Signal readable;
};

class Network::Socket final : public cluster::ByteStream {
public:
    Socket(Network& network, std::shared_ptr<Flow> in, std::shared_ptr<Flow> out, std::string peer)
        : network_(network), in_(std::move(in)), out_(std::move(out)), peer_(std::move(peer)) {}

    Task<> shake_hands(Deadline /*deadline*/) override { return sleep_for(network_.world_.latency(1ms)); }
    std::optional<std::string> peer_name() const override { return peer_; }
    std::string binding() const override { return ""; }

    Task<std::size_t> read(std::span<char> buffer, Millis patience) override {
        Flow& flow = *in_;
        if (!co_await flow.readable.wait_until([&] { return !flow.arrived.empty() || flow.ended; },
                                               flow.to.clock().after(patience)))
            throw Error(Code::service_unavailable, "timed out waiting for a reply");
        const std::size_t count = flow.arrived.copy(buffer.data(), buffer.size());
        flow.arrived.erase(0, count);
        co_return count;
    }

    Task<> send(std::string_view bytes) override {
        if (!out_->from.alive || out_->sender_closed) co_return;
        out_->on_the_way += bytes;
        network_.pump(out_, network_.world_.latency(300us));
    }

    void close() override {
        in_->arrived.clear();
        in_->ended = true;
        in_->readable.notify_all();
        if (out_->from.vanished || std::exchange(out_->sender_closed, true)) return;
        network_.pump(out_, network_.world_.latency(300us));
    }

private:
    Network& network_;
    std::shared_ptr<Flow> in_;
    std::shared_ptr<Flow> out_;
    std::string peer_;
};

bool Network::is_blocked(const std::string& from, const std::string& to) const {
    const auto found = blocked_until_.find({from, to});
    return found != blocked_until_.end() && found->second > world_.elapsed();
}

void Network::block(const std::string& from, const std::string& to, Duration duration) {
    blocked_until_[{from, to}] = world_.elapsed() + duration;
}

void Network::pump(const std::shared_ptr<Flow>& flow, Duration delay) {
    if (flow->ended || std::exchange(flow->pumping, true)) return;
    world_.schedule(delay, &flow->to, [this, flow] {
        flow->pumping = false;
        if (is_blocked(flow->from.name(), flow->to.name())) return pump(flow, world_.between(200ms, 1s));
        if (flow->ended || !flow->to.alive) return;
        flow->arrived += std::exchange(flow->on_the_way, {});
        flow->ended = flow->sender_closed;
        flow->readable.notify_all();
    });
}

void Network::reset(const std::string& machine) {
    for (const std::weak_ptr<Flow>& known : flows_) {
        const std::shared_ptr<Flow> flow = known.lock();
        if (!flow || (flow->from.name() != machine && flow->to.name() != machine)) continue;
        flow->on_the_way.clear();
        flow->sender_closed = true;
        pump(flow, world_.latency(300us));
    }
}

Task<std::shared_ptr<cluster::Connection>> Network::dial(Process& from, std::string node, std::string address) {
    const bool is_cut = is_blocked(from.name(), address) || is_blocked(address, from.name());
    co_await sleep_for(is_cut ? Duration(2s) : world_.latency(1ms));
    const auto listener = listeners_.find(address);
    if (is_cut || !from.alive || listener == listeners_.end() || !listener->second.first->alive)
        throw Error(Code::service_unavailable, "the connection was refused");
    Process& server = *listener->second.first;
    const auto out = std::make_shared<Flow>(from, server);
    const auto in = std::make_shared<Flow>(server, from);
    std::erase_if(flows_, std::mem_fn(&std::weak_ptr<Flow>::expired));
    flows_.insert(flows_.end(), {in, out});
    world_.schedule(world_.latency(300us), &server, [this, &server, accept = listener->second.second, in, out, node] {
        const auto connection = cluster::framed_connection(std::make_unique<Socket>(*this, out, in, node));
        server.alive ? accept(connection) : connection->close("it has crashed");
    });
    co_return cluster::framed_connection(std::make_unique<Socket>(*this, in, out, address));
}

}  // namespace berth::sim
