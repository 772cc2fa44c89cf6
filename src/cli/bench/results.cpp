#include "cli/bench/results.hpp"

#include <fmt/format.h>

#include "cli/output.hpp"

namespace berth::cli {

/// By nearest rank.
double BenchResults::Series::percentile(int rank) const { return sorted.at(((sorted.size() * rank + 99) / 100) - 1); }

void BenchResults::add(const std::string& series, double millis) {
    auto found = std::ranges::find(series_, series, &Series::name);
    if (found == series_.end()) found = series_.insert(series_.end(), {series});
    found->sorted.insert(std::ranges::lower_bound(found->sorted, millis), millis);
}

double BenchResults::median(const std::string& series) const {
    return std::ranges::find(series_, series, &Series::name)->percentile(50);
}

void BenchResults::judge(const std::string& name, double numerator, double denominator, const std::string& unit,
                         double limit) {
    ratios_.push_back({name, numerator, denominator, unit, limit});
}

void BenchResults::print(const std::string& accelerator, bool as_json) const {
    json::object times;
    std::vector<std::vector<std::string>> time_rows{{"MILLISECONDS", "P50", "P90", "P99", "SAMPLES"}};
    for (const Series& series : series_) {
        json::object entry{{"samples", series.sorted.size()}};
        std::vector<std::string>& row = time_rows.emplace_back(1, series.name);
        for (const int rank : {50, 90, 99}) {
            entry[fmt::format("p{}_ms", rank)] = series.percentile(rank);
            row.push_back(fmt::format("{:.1f}", series.percentile(rank)));
        }
        row.push_back(std::to_string(series.sorted.size()));
        times[series.name] = std::move(entry);
    }
    json::object ratios;
    std::vector<std::vector<std::string>> ratio_rows{{"RATIO", "MEASURED", "FROM", "TARGET", ""}};
    for (const Ratio& ratio : ratios_) {
        const double value = ratio.numerator / ratio.denominator;
        ratios[ratio.name] =
            json::object{{"ratio", value},     {"numerator", ratio.numerator}, {"denominator", ratio.denominator},
                         {"unit", ratio.unit}, {"target", ratio.limit},        {"met", value <= ratio.limit}};
        ratio_rows.push_back({ratio.name, fmt::format("{:.3f}", value),
                              fmt::format("{:.1f} / {:.1f} {}", ratio.numerator, ratio.denominator, ratio.unit),
                              fmt::format("<= {}", ratio.limit), value <= ratio.limit ? "met" : "MISSED"});
    }
    if (as_json)
        return print_json(
            json::object{{"accelerator", accelerator}, {"times", std::move(times)}, {"ratios", std::move(ratios)}});
    print_line("accelerator: " + accelerator +
               (accelerator == "kvm" ? "\n" : " (these times say nothing about KVM)\n"));
    print_table(time_rows);
    print_line("");
    print_table(ratio_rows);
}

}  // namespace berth::cli
