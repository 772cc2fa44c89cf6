// A benchmark's samples, and its verdicts.
#pragma once

#include "base/record.hpp"

namespace berth::cli::benchmark {

struct Fraction {
    double numerator;
    double denominator;
    std::string unit;

    double value() const { return numerator / denominator; }
};

/// A ratio with none is only reported.
struct Target {
    std::optional<double> emulated;
    std::optional<double> kvm;
};

struct Ratio {
    std::string name;
    Fraction measured;
    std::optional<double> target;
    bool is_upper_bound;

    bool missed() const { return target && (is_upper_bound ? measured.value() > *target : measured.value() < *target); }
};

class Results {
public:
    /// Series keep the order of their first samples.
    void add(const std::string& series, double millis);
    void add_phase(const std::string& series, const std::string& phase, double millis);
    double percentile(const std::string& series, int rank) const;
    double median(const std::string& series) const { return percentile(series, 50); }

    void at_most(std::string name, Fraction measured, Target target);
    void at_least(std::string name, Fraction measured, Target target);
    void omit(const std::string& name, const std::string& why) { omitted_[name] = why; }

    const std::vector<Ratio>& ratios() const { return ratios_; }

    bool is_on_kvm() const { return accelerator == "kvm"; }

    /// What was measured on, as one line.
    std::string setting() const;

    json::object to_json() const;
    void print() const;

    std::string runtime;
    std::string accelerator;

private:
    struct Series {
        std::string name;
        std::vector<double> sorted;
        std::map<std::string, double> phases;  ///< The sums over all samples.
    };

    static std::map<std::string, double> mean_phases(const Series& series);

    std::vector<Series> series_;
    std::vector<Ratio> ratios_;
    std::map<std::string, std::string> omitted_;
};

/// An SVG image with a bar for each ratio.
std::string chart_of(const Results& results);

}  // namespace berth::cli::benchmark
