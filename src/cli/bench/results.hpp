// A benchmark's samples, and its verdicts.
#pragma once

#include "base/record.hpp"

namespace berth::cli {

class BenchResults {
public:
    /// Series keep the order of their first samples.
    void add(const std::string& series, double millis);
    double median(const std::string& series) const;

    /// A target holds if `numerator / denominator` is at most `limit`.
    void judge(const std::string& name, double numerator, double denominator, const std::string& unit, double limit);

    void print(const std::string& accelerator, bool as_json) const;

private:
    struct Series {
        std::string name;
        std::vector<double> sorted;

        double percentile(int rank) const;
    };
    struct Ratio {
        std::string name;
        double numerator;
        double denominator;
        std::string unit;
        double limit;
    };

    std::vector<Series> series_;
    std::vector<Ratio> ratios_;
};

}  // namespace berth::cli
