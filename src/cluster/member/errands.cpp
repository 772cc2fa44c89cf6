// From a replica's call to the worker's method.
#include "cluster/member/steward.hpp"

namespace berth::cluster {
namespace {

using worker::Worker;

template <class Result, class... Parameters>
Task<json::value> invoke(Worker& worker, Task<Result> (Worker::*method)(Parameters...), json::value arguments) {
    std::size_t next = 0;
    // Braces evaluate in order.
    std::tuple<Worker*, Parameters...> values{&worker, from_json<Parameters>(arguments.at(next++))...};
    if constexpr (std::is_void_v<Result>) {
        co_await std::apply(method, std::move(values));
        co_return nullptr;
    } else {
        co_return to_json(co_await std::apply(method, std::move(values)));
    }
}

using Method = std::function<Task<json::value>(Worker&, json::value)>;

template <class Pointer>
Method method_of(Pointer method) {
    return [method](Worker& worker, json::value arguments) { return invoke(worker, method, std::move(arguments)); };
}

/// Those that take no bookkeeping but the job's.
const Method& plain_method(const std::string& name) {
    static const std::map<std::string, Method> methods{
        {"unpack_disk", method_of(&Worker::unpack_disk)},
        {"make_disk", method_of(&Worker::make_disk)},
        {"give_volumes", method_of(&Worker::give_volumes)},
        {"keep_volume", method_of(&Worker::keep_volume)},
        {"warm_release", method_of(&Worker::warm_release)},
        {"forget_release", method_of(&Worker::forget_release)},
        {"assign", method_of(&Worker::assign)},
        {"pause", method_of(&Worker::pause)},
        {"resume", method_of(&Worker::resume)},
        {"shut_down", method_of(&Worker::shut_down)},
        {"snapshot", method_of(&Worker::snapshot)},
        {"copy_snapshot", method_of(&Worker::copy_snapshot)},
        {"has_snapshot", method_of(&Worker::has_snapshot)},
        {"upload_snapshot", method_of(&Worker::upload_snapshot)},
        {"download_snapshot", method_of(&Worker::download_snapshot)},
    };
    const auto found = methods.find(name);
    if (found == methods.end()) throw Error(Code::not_found, "the worker has no call " + quote(name));
    return found->second;
}

}  // namespace

void Steward::require_current(const Errand& errand) const {
    if (epoch_ == 0 || errand.epoch != epoch_) throw stale_epoch();
    if (roster_.has_left(errand.replica)) throw unreachable("this replica has lost its lease");
}

Task<json::value> Steward::launch(std::string name, Errand errand) {
    const worker::NodeInfo node = node_.value_or(worker::NodeInfo());
    const json::value& arguments = errand.arguments;
    auto request = name == "start" ? from_json<worker::StartRequest>(arguments.at(0))
                                   : worker::StartRequest{errand.vm, from_json<Shape>(arguments.at(1))};
    // Each worker has built its own.
    if (request.release.disk.empty()) request.release = node.base;
    if (name == "boot") co_await end_vm(errand.vm, true);
    const ScopeExit tell([this] { on_status(); });
    ScopeExit give_back([&] { vms_[errand.vm].memory_mib = 0; });
    co_await make_room(errand.vm, worker::memory_cost(request.shape, node.placement), request.spare);
    json::value result;
    if (name == "start") {
        result = to_json(co_await worker_.start(std::move(request)));
    } else {
        co_await worker_.boot(errand.vm, request.shape, from_json<channel::Identity>(arguments.at(2)));
    }
    give_back.dismiss();
    vms_[errand.vm].alive = vms_[errand.vm].death.empty();
    co_return result;
}

Task<json::value> Steward::carry_out(std::string name, Errand errand) {
    if (!node_) throw unreachable("the worker is starting");
    jobs_.note(errand);
    for (const SnapshotId& snapshot : errand.snapshots) {
        cache_.touch(snapshot);
        // It may be on its way out of the cache.
        if (!name.ends_with("load_snapshot")) (co_await jobs_.take_turn(snapshot.str())).run();
    }
    ScopeExit turn;
    if (name.ends_with("load_snapshot")) turn = co_await jobs_.take_turn(errand.snapshots.at(0).str());
    if (!errand.vm.empty()) {
        turn = co_await jobs_.take_turn(errand.vm.str());
        ++vms_[errand.vm].uses;
    }
    require_current(errand);
    if (name == "start" || name == "boot") co_return co_await launch(std::move(name), std::move(errand));
    if (name == "stop" || name == "destroy") {
        co_await end_vm(errand.vm, name == "stop");
        co_return nullptr;
    }
    if (name == "assign") {
        vms_[errand.vm].spare = false;
        on_status();
    }
    if (name == "govern") {
        co_await govern(errand.vm, from_json<Grant>(errand.arguments.at(1)));
        co_return nullptr;
    }
    co_return co_await plain_method(name)(worker_, std::move(errand.arguments));
}

Task<json::value> Steward::serve(std::string name, Errand errand, Streams& streams) {
    require_current(errand);
    const json::value& arguments = errand.arguments;
    if (errand.job != 0) co_return co_await carry_out(std::move(name), std::move(errand));
    if (name == "open")
        co_return streams.add(co_await worker_.open(errand.vm, from_json<channel::Request>(arguments.at(0))));
    if (name == "stats") co_return to_json(co_await worker_.stats(errand.vm));
    if (name == "console") co_return to_json(co_await worker_.console(errand.vm));
    if (name == "stock") co_return to_json(co_await stock());
    if (name == "last_busy") {
        const Worker::Busy busy = co_await worker_.last_busy(errand.vm);
        co_return to_json(Worker::Busy{now() - busy.worked_at, now() - busy.busy_at});
    }
    if (name != "reap") throw Error(Code::not_found, "the worker has no call " + quote(name));
    co_await reap(errand.vm, from_json<std::int64_t>(arguments.at(0)), from_json<bool>(arguments.at(1)));
    co_return nullptr;
}

void Steward::notice(const std::string& name, const json::value& body) {
    if (name == "release") {
        const auto over = from_json<Errand>(body);
        jobs_.release_if(
            [&](std::int64_t replica, std::int64_t job) { return replica == over.replica && job == over.job; });
    } else if (name == "drop_snapshot") {
        cache_.drop(from_json<SnapshotId>(body));
    } else if (name == "drop_release" && node_) {
        tasks_.spawn("drop a release", worker_.forget_release(from_json<std::string>(body)));
    }
}

}  // namespace berth::cluster
