#include "vmm/registry/runtime_choice.hpp"

#include "vmm/host_cpu.hpp"

namespace berth::vmm {
namespace {

struct Probe {
    std::string host;
    std::string failure;
    Timestamp at = 0;
};
BERTH_RECORD(Probe, host, failure, at)

/// A busy host can fail a probe too.
constexpr auto failure_lifetime = 1h;

Path probe_file(const Path& data_dir, const Program& program) {
    return data_dir / ("kvm-probe-" + program.name + ".json");
}

std::string describe_host(const Program& program) {
    return std::string(trim(read_file("/proc/sys/kernel/osrelease"))) + " " + program.version;
}

Path kvm_mark(const Path& data_dir) { return data_dir / "kvm-used"; }

Probe read_probe(const Path& file) { return decode<Probe>(::access(file.c_str(), R_OK) == 0 ? read_file(file) : "{}"); }

bool has_used_kvm(const Path& data_dir) {
    const auto has_booted = [&](const Driver& driver) {
        const Probe probe = read_probe(probe_file(data_dir, {.name = std::string(driver.name)}));
        return probe.at != 0 && probe.failure.empty();
    };
    return ::access(kvm_mark(data_dir).c_str(), F_OK) == 0 || std::ranges::any_of(drivers(), has_booted);
}

std::string objection_to_emulation(const RuntimeOptions& options, const Path& data_dir) {
    if (options.accelerator == "emulated") return "";
    if (has_used_kvm(data_dir)) return "this server has run its guests on KVM before";
    return options.serves_other_hosts ? "this server takes work from other hosts" : "";
}

/// Adds a VMM on KVM, unless a guest has failed to boot on it.
void add_on_kvm(RuntimePlan& plan, Program program, const Path& data_dir, bool demanded) {
    program.kvm = true;
    const Probe probe = read_probe(probe_file(data_dir, program));
    const bool known =
        probe.host == describe_host(program) && (probe.failure.empty() || now() < probe.at + failure_lifetime);
    if (known && !demanded && !probe.failure.empty()) return plan.pass_over(program, probe.failure);
    plan.candidates.push_back({std::move(program), !demanded && !known});
}

/// Nothing if it is missing, and another may take its place.
std::optional<Program> locate(const Driver& driver, const RuntimeOptions& options, RuntimePlan& plan) {
    const auto chosen = options.programs.find(std::string(driver.name));
    const Path path = chosen == options.programs.end() ? Path() : chosen->second;
    try {
        return driver.find(path, options.cache_dir);
    } catch (const Error& error) {
        const bool is_last_hope = &driver == &drivers().back() && plan.candidates.empty();
        if (options.runtime == driver.name || !path.empty() || is_last_hope) throw;
        if (&driver == &drivers().front()) plan.why_not_preferred = error.what();
    }
    return std::nullopt;
}

}  // namespace

RuntimePlan RuntimePlan::make(const RuntimeOptions& options, const Path& data_dir) {
    RuntimePlan plan{.why_not_kvm = options.accelerator == "emulated" ? "the settings ask for emulation"
                                                                      : kvm_obstacle().value_or(""),
                     .why_not_emulation = objection_to_emulation(options, data_dir)};
    for (const Driver& driver : drivers()) {
        if (options.runtime != "auto" && options.runtime != driver.name) continue;
        const std::optional<Program> program = locate(driver, options, plan);
        const bool needs_kvm = options.runtime == driver.name && !driver.can_emulate;
        const bool only_kvm = needs_kvm || options.accelerator == "kvm";
        if (only_kvm && !plan.why_not_kvm.empty()) {
            throw Error(Code::failed_precondition,
                        (needs_kvm ? "the runtime " + options.runtime : "the accelerator kvm") + " needs KVM, but " +
                            plan.why_not_kvm);
        }
        if (!program) continue;
        if (plan.why_not_kvm.empty()) add_on_kvm(plan, *program, data_dir, only_kvm);
        if (driver.can_emulate && !only_kvm) plan.candidates.push_back({*program});
    }
    if (!plan.candidates[0].program.kvm) plan.require_emulation();
    return plan;
}

void RuntimePlan::pass_over(const Program& program, std::string why) {
    (program.name == drivers().front().name ? why_not_preferred : why_not_kvm) = std::move(why);
}

void RuntimePlan::require_emulation() const {
    if (why_not_emulation.empty()) return;
    throw Error(Code::failed_precondition, "KVM is not usable: " + why_not_kvm +
                                               ". Emulation is no security boundary, and " + why_not_emulation +
                                               ": to emulate all the same, set --accelerator emulated");
}

std::vector<Program> RuntimePlan::keep_versions(const Program& current, const Path& cache_dir, const Path& data_dir) {
    const auto keep = driver_named(current.name).keep_versions;
    return keep == nullptr ? std::vector<Program>() : keep(current, cache_dir, data_dir);
}

void RuntimePlan::note_kvm(const Path& data_dir) {
    if (!std::filesystem::exists(kvm_mark(data_dir))) replace_file(kvm_mark(data_dir), "");
}

void RuntimePlan::note_probe(const Path& data_dir, const Program& program, const std::string& failure) {
    // A failure is about to replace what may be the only trace of that.
    if (has_used_kvm(data_dir)) note_kvm(data_dir);
    replace_file(probe_file(data_dir, program), encode(Probe{describe_host(program), failure, now()}));
}

}  // namespace berth::vmm
