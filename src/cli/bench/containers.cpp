#include "cli/bench/containers.hpp"

#include "base/crypto/crypto.hpp"
#include "base/process/subprocess.hpp"
#include "base/record.hpp"
#include "vmm/jail.hpp"

namespace berth::cli::benchmark {

namespace fs = std::filesystem;

Containers::Containers(Path directory, const std::vector<std::string>& command) : directory_(std::move(directory)) {
    for (const char* runtime : {"runc", "runsc"}) {
        if (find_program(runtime)) installed_.emplace_back(runtime);
    }
    if (installed_.empty()) return;
    const Path program = Path("/bin") / command.at(0);
    for (const vmm::JailFile& file : vmm::with_libraries({program})) {
        const Path copy = directory_ / "rootfs" / file.target.relative_path();
        fs::create_directories(copy.parent_path());
        fs::copy_file(file.source, copy);
    }
    run_program({installed_[0], "spec", "--bundle", directory_}, after(30s));
    json::value config = parse_json(read_file(directory_ / "config.json"));
    json::object& process = config.at("process").as_object();
    process["args"] = to_json(command);
    process["terminal"] = false;
    write_file(directory_ / "config.json", to_text(config));
    for (const std::string& runtime : installed_) measure(runtime);
}

double Containers::measure(const std::string& runtime) const {
    std::vector<std::string> argv{runtime, "--root", directory_ / runtime};
    if (runtime == "runsc") argv.emplace_back("--network=none");
    argv.insert(argv.end(), {"run", "--bundle", directory_, "berth-bench-" + random_hex(4)});
    const Clock::time_point start = Clock::now();
    run_program(argv, after(60s));
    return millis_since(start);
}

}  // namespace berth::cli::benchmark
