#include "world/model_guest.hpp"

namespace berth::sim {
namespace {

constexpr auto service_start_time = 1500ms;

class ModelStream final : public channel::Stream {
public:
    ModelStream(World& world, Process& process, Host& host, VmId vm, channel::Request request)
        : world_(world),
          process_(process),
          host_(host),
          vm_(std::move(vm)),
          run_(host.vms.at(vm_).run),
          request_(std::move(request)) {}

    Task<std::optional<channel::Frame>> read(Deadline deadline) override {
        const TimeSource& clock = process_.clock();
        for (Duration pause = world_.latency(2ms);; pause = 200ms) {
            co_await sleep_for(std::min<Clock::duration>(pause, deadline - clock.monotonic()));
            const auto found = host_.vms.find(vm_);
            if (!process_.alive || found == host_.vms.end() || !found->second.alive || found->second.run != run_ ||
                found->second.halted)
                throw channel::channel_lost("the sandbox's VM is gone");
            if (!found->second.paused) {
                if (std::optional<json::value> result = serve(found->second))
                    co_return channel::Frame{channel::FrameType::close, 0,
                                             encode(channel::Reply{.result = std::move(*result)})};
            }
            if (clock.has_passed(deadline)) co_return std::nullopt;
        }
    }

    Task<std::optional<std::size_t>> write(std::string_view bytes, Deadline /*deadline*/) override {
        co_return bytes.size();
    }
    void end_input() override {}

private:
    /// Nothing while the request goes on.
    std::optional<json::value> serve(ModelVm& vm) {
        if (request_.call == channel::Call::status) return to_json(vm.contents);
        if (request_.call == channel::Call::attach)
            return run(vm, from_json<channel::Attach>(request_.arguments).start.value_or(Command()).argv.at(0));
        if (request_.call == channel::Call::write) {
            // A write that was given up on may arrive after a later one.
            const auto number = from_json<std::int64_t>(request_.arguments);
            if (number > vm.contents.disk) vm.contents = {number, number, number};
            vm.worked_at = world_.elapsed();
        }
        return json::value();
    }

    std::optional<json::value> run(ModelVm& vm, const std::string& command) {
        if (command == service_command && !vm.service_since) {
            vm.service_since = world_.elapsed();
            vm.awaits_ready_check = true;
        }
        if (command != ready_command) return std::nullopt;
        const bool is_ready = vm.service_since && world_.elapsed() > *vm.service_since + service_start_time;
        vm.awaits_ready_check = vm.awaits_ready_check && !is_ready;
        return to_json(Exit{.code = is_ready ? 0 : 1});
    }

    World& world_;
    Process& process_;
    Host& host_;
    VmId vm_;
    std::int64_t run_;
    channel::Request request_;
};

}  // namespace

std::unique_ptr<channel::Stream> open_model_stream(World& world, Process& process, Host& host, VmId vm,
                                                   channel::Request request) {
    return std::make_unique<ModelStream>(world, process, host, std::move(vm), std::move(request));
}

}  // namespace berth::sim
