// `berth bench`. Berth's figures are taken through the public API, and the samples that they are compared with are
// spread among them, so that both see the same machine.
#include "cli/bench/rig.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli {
namespace {

void make_output_directory(const Path& output, const Path& scratch) {
    const auto resolved = [](const Path& path) { return weakly_canonical(absolute(path)); };
    if (*resolved(output).lexically_relative(resolved(scratch)).begin() != "..")
        throw Error(Code::invalid_request, "--output is in " + scratch.string() + ", which is removed after the run");
    std::error_code error;
    std::filesystem::create_directories(output, error);
    if (error) throw path_error("make the directory", output.string(), error.value());
}

}  // namespace

int bench(const Invocation& call, const BenchOptions& options) {
    using namespace benchmark;
    const auto suites = std::to_array<std::pair<std::string, void (*)(Rig&)>>({{"create", measure_create},
                                                                               {"pool", measure_pool},
                                                                               {"state", measure_state},
                                                                               {"guest", measure_guest},
                                                                               {"memory", measure_memory},
                                                                               {"crowd", measure_crowd}});
    if (!options.output.empty()) make_output_directory(options.output, call.config.data_dir / "bench");
    Rig rig(call.config, options);
    for (const auto& [name, measure] : suites) {
        if (!options.suites.empty() && std::ranges::count(options.suites, name) == 0) continue;
        note("measuring: " + name);
        measure(rig);
        // The crowd comes last, and goes quicker with the whole pool.
        if (name != "crowd") rig.remove_all();
    }
    call.json ? print_json(rig.results.to_json()) : rig.results.print();
    if (!options.output.empty()) {
        write_file(Path(options.output) / "bench.json", indented(rig.results.to_json()) + "\n", 0644);
        write_file(Path(options.output) / "bench.svg", chart_of(rig.results), 0644);
    }
    return 0;
}

}  // namespace berth::cli
