#include "worker/runtime_choice.hpp"

#include "vmm/firecracker.hpp"
#include "vmm/host_cpu.hpp"
#include "vmm/qemu.hpp"

namespace berth::worker {
namespace {

struct Probe {
    std::string host;
    std::string failure;
    Timestamp at = 0;
};
BERTH_RECORD(Probe, host, failure, at)

/// A busy host can fail a probe too.
constexpr auto failure_lifetime = 1h;

Path probe_file(const Path& data_dir, const vmm::Program& program) {
    return data_dir / ("kvm-probe-" + program.name + ".json");
}

std::string describe_host(const vmm::Program& program) {
    return std::string(trim(read_file("/proc/sys/kernel/osrelease"))) + " " + program.version;
}

Path kvm_mark(const Path& data_dir) { return data_dir / "kvm-used"; }

Probe read_probe(const Path& file) { return decode<Probe>(::access(file.c_str(), R_OK) == 0 ? read_file(file) : "{}"); }

bool has_used_kvm(const Path& data_dir) {
    const auto has_booted = [&](const char* name) {
        const Probe probe = read_probe(probe_file(data_dir, {.name = name}));
        return probe.at != 0 && probe.failure.empty();
    };
    return ::access(kvm_mark(data_dir).c_str(), F_OK) == 0 || has_booted("firecracker") || has_booted("qemu");
}

std::string objection_to_emulation(const RuntimeOptions& options, const Path& data_dir) {
    if (options.accelerator == "emulated") return "";
    if (has_used_kvm(data_dir)) return "this server has run its guests on KVM before";
    return options.serves_other_hosts ? "this server takes work from other hosts" : "";
}

/// Adds a VMM on KVM, unless a guest has failed to boot on it. Then it returns how.
std::string add_on_kvm(RuntimePlan& plan, vmm::Program program, const Path& data_dir, bool demanded) {
    program.kvm = true;
    const Probe probe = read_probe(probe_file(data_dir, program));
    const bool known =
        probe.host == describe_host(program) && (probe.failure.empty() || now() < probe.at + failure_lifetime);
    if (known && !demanded && !probe.failure.empty()) return probe.failure;
    plan.candidates.push_back({std::move(program), !demanded && !known});
    return "";
}

vmm::Program find_firecracker(const RuntimeOptions& options) {
    if (!options.firecracker.empty()) return vmm::inspect_firecracker(options.firecracker);
    const Path installed = installed_firecracker(options.cache_dir);
    const std::optional<Path> found = std::filesystem::exists(installed) ? installed : find_program("firecracker");
    if (!found)
        throw Error(Code::failed_precondition, "Firecracker is not installed; see `berth runtime install firecracker`");
    return vmm::inspect_firecracker(*found);
}

}  // namespace

RuntimePlan RuntimePlan::make(const RuntimeOptions& options, const Path& data_dir) {
    RuntimePlan plan{.why_not_kvm = options.accelerator == "emulated" ? "the settings ask for emulation"
                                                                      : vmm::kvm_obstacle().value_or(""),
                     .why_not_emulation = objection_to_emulation(options, data_dir)};
    const bool only_firecracker = options.runtime == "firecracker";
    const bool only_kvm = only_firecracker || options.accelerator == "kvm";
    std::optional<vmm::Program> firecracker;
    try {
        if (options.runtime != "qemu") firecracker = find_firecracker(options);
    } catch (const Error& error) {
        if (only_firecracker || !options.firecracker.empty()) throw;
        plan.why_not_firecracker = error.what();
    }
    if (only_kvm && !plan.why_not_kvm.empty()) {
        throw Error(Code::failed_precondition,
                    std::string(only_firecracker ? "the runtime firecracker" : "the accelerator kvm") +
                        " needs KVM, but " + plan.why_not_kvm);
    }
    if (firecracker && plan.why_not_kvm.empty())
        plan.why_not_firecracker = add_on_kvm(plan, *firecracker, data_dir, only_kvm);
    if (only_firecracker) return plan;

    try {
        const vmm::Program qemu = vmm::find_qemu();
        if (plan.why_not_kvm.empty()) plan.why_not_kvm = add_on_kvm(plan, qemu, data_dir, only_kvm);
        if (!only_kvm) plan.candidates.push_back({qemu});
    } catch (const Error&) {
        if (plan.candidates.empty()) throw;
    }
    if (!plan.candidates[0].program.kvm) plan.require_emulation();
    return plan;
}

void RuntimePlan::require_emulation() const {
    if (why_not_emulation.empty()) return;
    throw Error(Code::failed_precondition, "KVM is not usable: " + why_not_kvm +
                                               ". Emulation is no security boundary, and " + why_not_emulation +
                                               ": to emulate all the same, set --accelerator emulated");
}

void RuntimePlan::note_kvm(const Path& data_dir) {
    if (!std::filesystem::exists(kvm_mark(data_dir))) replace_file(kvm_mark(data_dir), "");
}

void RuntimePlan::note_probe(const Path& data_dir, const vmm::Program& program, const std::string& failure) {
    // A failure is about to replace what may be the only trace of that.
    if (has_used_kvm(data_dir)) note_kvm(data_dir);
    replace_file(probe_file(data_dir, program), encode(Probe{describe_host(program), failure, now()}));
}

}  // namespace berth::worker
