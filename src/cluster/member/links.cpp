#include "cluster/member/links.hpp"

#include "base/crypto.hpp"
#include "base/log.hpp"
#include "http/client.hpp"

namespace berth::cluster {
namespace {

constexpr auto greeting_time = 10s;
constexpr auto redial_pause = 300ms;
constexpr std::size_t max_order = 64 * mib;
constexpr std::size_t max_errands = 1U << 20U;

Task<std::shared_ptr<Wire>> connect(Threads& threads, TlsContext context, std::string address) {
    Fd socket = co_await threads.run([&] { return http::connect_to("http://" + address); });
    auto wire = std::make_shared<Wire>(co_await boost::asio::this_coro::executor, context.get(), std::move(socket),
                                       http::TlsSocket::Side::client);
    co_await wire->shake_hands(after(greeting_time));
    co_return wire;
}

Task<Parcel> answer_replica(Steward& steward, std::shared_ptr<Streams> streams, std::string call, Parcel arguments) {
    if (call == "pull") co_return Parcel{nullptr, co_await streams->pull(from_json<std::int64_t>(arguments.body))};
    if (call == "push")
        co_return Parcel{co_await streams->push(from_json<Push>(arguments.body), std::move(arguments.bytes))};
    co_return Parcel{co_await steward.serve(std::move(call), from_json<Errand>(arguments.body), *streams)};
}

}  // namespace

Task<Credentials> join(Threads& threads, std::string address, std::string token, std::string name, std::string mark) {
    const std::shared_ptr<Wire> wire = co_await connect(threads, client_context(nullptr), std::move(address));
    const ScopeExit hang_up([&] { wire->close("it has answered"); });
    wire->start({64 * kib, 0, greeting_time}, {});
    const openssl::Key key = openssl::make_key();
    const JoinRequest request{std::move(name), openssl::public_pem(key), join_proof(token, "worker", wire->binding()),
                              std::move(mark)};
    auto reply = from_json<JoinReply>((co_await wire->call("join", {to_json(request)}, after(greeting_time))).body);
    if (!secrets_equal(reply.proof, join_proof(token, "replica", wire->binding())))
        throw Error(Code::unauthorized, "the server does not know the join token");
    reply.proof.clear();
    co_return Credentials{credentials_format, std::move(reply), openssl::to_pem(key)};
}

Links::Links(const Executor& executor, Threads& threads, Steward& steward, const Credentials& credentials,
             std::vector<std::string> seeds)
    : executor_(executor),
      tasks_(executor),
      threads_(threads),
      steward_(steward),
      context_(client_context(&credentials)),
      seeds_(std::move(seeds)) {}

void Links::dial(const std::string& address) {
    if (!hung_up_ && dialled_.insert(address).second) tasks_.spawn("talk to " + address, attend(address));
}

void Links::follow_roster() {
    for (const auto& [replica, link] : links_) {
        if (steward_.roster().has_left(replica)) link.wire->close("it has lost its lease");
    }
    for (const Replica& replica : steward_.roster().members) {
        if (!links_.contains(replica.number)) dial(replica.address);
    }
    if (!links_.empty()) return;
    for (const std::string& seed : seeds_) dial(seed);
}

Task<> Links::attend(std::string address) {
    if (const std::optional<Error> error = co_await attempt(converse(address))) {
        const std::string complaint = "cannot connect to " + address + ": " + error->what();
        if (links_.empty() && std::exchange(complaint_, complaint).empty()) log::warn(complaint);
    }
    co_await sleep_for(redial_pause);
    dialled_.erase(address);
    follow_roster();
}

Task<> Links::converse(std::string address) {
    const std::shared_ptr<Wire> wire = co_await connect(threads_, context_, address);
    const auto streams = std::make_shared<Streams>();
    const ScopeExit hang_up([&] {
        wire->close("it was refused");
        streams->close_all();
    });
    wire->start({max_order, max_errands, greeting_time},
                {[this, streams](std::string call, Parcel arguments) {
                     return answer_replica(steward_, streams, std::move(call), std::move(arguments));
                 },
                 [this, streams](const std::string& name, const json::value& body) {
                     name == "close" ? streams->close(from_json<std::int64_t>(body)) : steward_.notice(name, body);
                 }});
    const auto welcome = from_json<Welcome>((co_await wire->call("hello", {protocol}, after(greeting_time))).body);
    if (hung_up_) co_return;
    wire->set_limits({max_order, max_errands, patience_for(welcome.lease)});
    // Their release may have been lost with the last connection.
    steward_.jobs().release_if([&](std::int64_t replica, std::int64_t job) {
        return replica == welcome.replica && std::ranges::count(welcome.jobs, job) == 0;
    });
    if (links_.contains(welcome.replica)) links_.at(welcome.replica).wire->close("another connection has replaced it");
    links_[welcome.replica] = {wire, streams};
    complaint_.clear();
    for (const auto& [name, body] : published_) wire->notify(name, body);
    linked_.notify_all();

    const std::string why = co_await wire->wait_closed();
    if (!links_.contains(welcome.replica) || links_.at(welcome.replica).wire != wire) co_return;
    links_.erase(welcome.replica);
    log::info("the connection to " + address + " has ended: " + why);
}

std::vector<std::shared_ptr<Wire>> Links::wires() {
    std::vector<std::shared_ptr<Wire>> all;
    all.reserve(links_.size());
    for (const auto& [replica, link] : links_) all.push_back(link.wire);
    if (!all.empty()) std::ranges::rotate(all, all.begin() + static_cast<std::ptrdiff_t>(++turn_ % all.size()));
    return all;
}

Task<bool> Links::wait_for_one(Deadline deadline) {
    return linked_.wait_until([this] { return !links_.empty(); }, deadline);
}

void Links::notify_all(const std::string& name, const json::value& body) {
    for (const auto& [replica, link] : links_) link.wire->notify(name, body);
}

void Links::publish(const std::string& name, json::value body) {
    if (published_[name] == body) return;
    notify_all(name, body);
    published_[name] = std::move(body);
}

void Links::hang_up() {
    hung_up_ = true;
    for (const auto& [replica, link] : links_) link.wire->close("the worker is shutting down");
}

void Links::close_streams() {
    for (const auto& [replica, link] : links_) link.streams->close_all();
}

}  // namespace berth::cluster
