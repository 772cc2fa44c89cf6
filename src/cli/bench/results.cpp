#include "cli/bench/results.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <numeric>
#include <thread>

#include "base/fs/files.hpp"
#include "cli/terminal/output.hpp"

namespace berth::cli::benchmark {
namespace {

constexpr std::array ranks{50, 90, 99};

std::string host_description() {
    std::string model = "an unknown CPU";
    for (const std::string& line : split(read_file("/proc/cpuinfo"), '\n')) {
        if (line.starts_with("model name")) model = trim(line.substr(line.find(':') + 1));
    }
    utsname system{};
    ::uname(&system);
    return printable(
        fmt::format("{} cores of {}, Linux {}", std::thread::hardware_concurrency(), model, system.release));
}

}  // namespace

void Results::add(const std::string& series, double millis) {
    auto found = std::ranges::find(series_, series, &Series::name);
    if (found == series_.end()) found = series_.insert(series_.end(), {series});
    found->sorted.insert(std::ranges::lower_bound(found->sorted, millis), millis);
}

void Results::add_phase(const std::string& series, const std::string& phase, double millis) {
    std::ranges::find(series_, series, &Series::name)->phases[phase] += millis;
}

/// With the rest, which is the request's way to the queue and the reply's way back.
std::map<std::string, double> Results::mean_phases(const Series& series) {
    if (series.phases.empty()) return {};
    const auto count = static_cast<double>(series.sorted.size());
    std::map<std::string, double> means{{"rest", std::reduce(series.sorted.begin(), series.sorted.end()) / count}};
    for (const auto& [phase, sum] : series.phases) means["rest"] -= means[phase] = sum / count;
    return means;
}

/// By nearest rank.
double Results::percentile(const std::string& series, int rank) const {
    const std::vector<double>& sorted = std::ranges::find(series_, series, &Series::name)->sorted;
    return sorted.at(((sorted.size() * rank + 99) / 100) - 1);
}

void Results::at_most(std::string name, Fraction measured, Target target) {
    ratios_.push_back({std::move(name), std::move(measured), is_on_kvm() ? target.kvm : target.emulated, true});
}

void Results::at_least(std::string name, Fraction measured, Target target) {
    ratios_.push_back({std::move(name), std::move(measured), is_on_kvm() ? target.kvm : target.emulated, false});
}

std::string Results::setting() const {
    return fmt::format("{}, {}, on {}", runtime, is_on_kvm() ? "KVM" : "emulated (says nothing about KVM)",
                       host_description());
}

json::object Results::to_json() const {
    json::object times;
    for (const Series& series : series_) {
        json::object entry{{"samples", series.sorted.size()}};
        for (const int rank : ranks) entry[fmt::format("p{}_ms", rank)] = percentile(series.name, rank);
        if (!series.phases.empty()) entry["mean_phases_ms"] = berth::to_json(mean_phases(series));
        times[series.name] = std::move(entry);
    }
    json::object ratios;
    for (const Ratio& ratio : ratios_) {
        ratios[ratio.name] = json::object{{"ratio", ratio.measured.value()},
                                          {"numerator", ratio.measured.numerator},
                                          {"denominator", ratio.measured.denominator},
                                          {"unit", ratio.measured.unit},
                                          {"target", berth::to_json(ratio.target)},
                                          {"bound", ratio.is_upper_bound ? "upper" : "lower"},
                                          {"met", ratio.target ? json::value(!ratio.missed()) : json::value()}};
    }
    return {{"runtime", runtime},        {"accelerator", accelerator},  {"host", host_description()},
            {"times", std::move(times)}, {"ratios", std::move(ratios)}, {"omitted", berth::to_json(omitted_)}};
}

void Results::print() const {
    std::vector<std::vector<std::string>> times{{"MILLISECONDS", "P50", "P90", "P99", "SAMPLES", "MEAN BY PHASE"}};
    for (const Series& series : series_) {
        std::vector<std::string>& row = times.emplace_back(1, series.name);
        for (const int rank : ranks) row.push_back(fmt::format("{:.1f}", percentile(series.name, rank)));
        row.push_back(std::to_string(series.sorted.size()));
        std::vector<std::string> phases;
        for (const auto& [phase, millis] : mean_phases(series))
            phases.push_back(fmt::format("{} {:.1f}", phase, millis));
        row.push_back(join(phases, ", "));
    }
    std::vector<std::vector<std::string>> ratios{{"RATIO", "MEASURED", "FROM", "TARGET", ""}};
    for (const Ratio& ratio : ratios_) {
        const Fraction& measured = ratio.measured;
        ratios.push_back({ratio.name, fmt::format("{:.3f}", measured.value()),
                          fmt::format("{:.1f} / {:.1f} {}", measured.numerator, measured.denominator, measured.unit),
                          "-", ""});
        if (!ratio.target) continue;
        ratios.back()[3] = fmt::format("{} {}", ratio.is_upper_bound ? "<=" : ">=", *ratio.target);
        ratios.back()[4] = ratio.missed() ? "MISSED" : "met";
    }
    for (const auto& [name, why] : omitted_) ratios.push_back({name, "-", why, "-", ""});
    print_line(setting() + "\n");
    if (!series_.empty()) print_table(times);
    print_line("");
    print_table(ratios);
}

}  // namespace berth::cli::benchmark
