#include "faults.hpp"

namespace berth::sim {
namespace {

BERTH_ENUM(Fault, crash, restart, pause, power_cut, replaced_host, partition, reset, database_outage, store_outage,
           full_disk, vm_death, memory_shortage)

class Injector {
public:
    explicit Injector(Simulation& simulation) : world_(simulation.world), installation_(simulation.installation) {}

    void inject(Fault fault, Machine& machine) {
        const Duration duration = some_time();
        world_.trace("FAULT " + name_of(fault) + " of " + machine.name + " for " +
                     format_duration(std::chrono::floor<Millis>(duration)));
        switch (fault) {
            case Fault::crash: return installation_.crash(machine, duration);
            case Fault::restart: return installation_.terminate(machine, duration);
            case Fault::pause: return pause(machine, duration);
            case Fault::power_cut: return installation_.cut_power(machine, duration);
            case Fault::replaced_host: return installation_.cut_power(machine, duration, !machine.serves_api);
            case Fault::partition: return partition(machine, duration);
            case Fault::reset: return installation_.network.reset(machine.name);
            case Fault::database_outage:
                return installation_.database.cut_off(world_.one_in(2) ? machine.name : "", duration);
            case Fault::store_outage: installation_.store.out_until = world_.elapsed() + duration; return;
            case Fault::full_disk: return run_short(machine, &Host::disk_full, duration);
            case Fault::memory_shortage: return run_short(machine, &Host::short_of_memory, duration);
            case Fault::vm_death:
                return in_worker(machine, {}, [injector = *this, &machine](ModelWorker& worker) {
                    injector.kill_a_vm(machine, worker);
                });
        }
    }

private:
    /// Shorter than any timeout, or about as long as one of a lease's terms.
    Duration some_time() {
        const Millis lease = installation_.setup.lease;
        return world_.one_in(2) ? world_.between(10ms, 3s) : world_.between(lease / 3, lease * 5 / 2);
    }

    void pause(const Machine& machine, Duration duration) const {
        if (machine.daemon) machine.daemon->process.paused_until = world_.elapsed() + duration;
    }

    /// From one machine or from all, and in one direction or both.
    void partition(const Machine& machine, Duration duration) {
        const bool from_all = world_.one_in(2);
        const std::uint64_t directions = 1 + std::min<std::uint64_t>(world_.below(6), 2);
        for (const Machine& other : installation_.machines) {
            if (!from_all && world_.one_in(2)) continue;
            if ((directions & 1U) != 0) installation_.network.block(machine.name, other.name, duration);
            if ((directions & 2U) != 0) installation_.network.block(other.name, machine.name, duration);
        }
    }

    void in_worker(Machine& machine, Duration delay, std::function<void(ModelWorker&)> action) const {
        if (!machine.daemon || !machine.host) return;
        world_.schedule(delay, &machine.daemon->process,
                        [&machine, &process = machine.daemon->process, act = std::move(action)] {
                            if (process.alive) act(*machine.daemon->worker);
                        });
    }

    void run_short(Machine& machine, bool Host::* lack, Duration duration) const {
        if (!machine.host) return;
        (*machine.host).*lack = true;
        // As the real worker does, it notices a moment late.
        in_worker(machine, world_.between({}, 250ms), &ModelWorker::note_room_change);
        world_.schedule(duration, nullptr, [injector = *this, &machine, lack, &host = *machine.host] {
            host.*lack = false;
            injector.in_worker(machine, {}, &ModelWorker::note_room_change);
        });
    }

    void kill_a_vm(Machine& machine, ModelWorker& worker) const {
        if (machine.host && !machine.host->vms.empty()) worker.kill_vm(VmId(world_.pick(machine.host->vms).first));
    }

    World& world_;
    Installation& installation_;
};

/// A run with a few kinds of faults meets each often enough to find what needs it twice.
std::vector<Fault> choose_faults(World& world, bool is_cluster) {
    std::vector<Fault> chosen;
    while (chosen.empty()) {
        boost::mp11::mp_for_each<boost::describe::describe_enumerators<Fault>>([&](auto kind) {
            const bool needs_network = kind.value == Fault::partition || kind.value == Fault::reset;
            if ((is_cluster || !needs_network) && world.one_in(needs_network || kind.value == Fault::crash ? 2 : 3))
                chosen.push_back(kind.value);
        });
    }
    return chosen;
}

}  // namespace

Task<> inject_faults(Simulation& simulation, Duration until) {
    World& world = simulation.world;
    Installation& installation = simulation.installation;
    const std::vector<Fault> kinds = choose_faults(world, installation.setup.is_cluster());
    const Duration usual_gap = world.between(2s, 15s);
    world.rough = !world.one_in(4);
    for (co_await sleep_for(world.between({}, usual_gap)); world.elapsed() < until;
         co_await sleep_for(world.between({}, 2 * usual_gap))) {
        const Fault fault = world.pick(kinds);
        if (world.one_in(4)) {
            Injector(simulation).inject(fault, world.pick(installation.machines));
            continue;
        }
        // Most faults strike at a boundary, since that is where work is half done.
        world.on_boundary = [&simulation, fault, left = world.below(12)](Process& process) mutable {
            if (left-- != 0) return;
            World& own = simulation.world;
            Machine& machine = own.one_in(3) ? own.pick(simulation.installation.machines)
                                             : simulation.installation.machine_of(process);
            // Only a crash can strike within a step.
            if (fault == Fault::crash) return Injector(simulation).inject(fault, machine);
            own.schedule(own.one_in(2) ? Duration() : own.between({}, 1s), nullptr, [&simulation, fault, &machine] {
                if (simulation.world.on_boundary) Injector(simulation).inject(fault, machine);
            });
        };
    }
}

Task<> steer_nodes(Simulation& simulation, Duration until) {
    using enum control::NodeVerb;
    World& world = simulation.world;
    for (co_await sleep_for(world.between({}, 20s)); world.elapsed() < until;
         co_await sleep_for(world.between({}, 10s))) {
        const std::string node = "worker" + std::to_string(1 + world.below(simulation.installation.setup.workers));
        const bool drains = world.one_in(2);
        co_await simulation.steer(node, drains ? drain : cordon);
        co_await sleep_for(world.between({}, drains ? 15s : 5s));
        co_await simulation.steer(node, drains ? undrain : uncordon);
    }
}

}  // namespace berth::sim
