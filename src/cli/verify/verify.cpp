// `berth verify`: two verdicts, on isolation and on egress.
#include "cli/commands/commands.hpp"
#include "cli/terminal/output.hpp"
#include "cli/verify/checks.hpp"

namespace berth::cli {
namespace verification {

void Verdict::check(std::string name, std::string claim, const std::function<Problem()>& test) {
    ScratchServer::check_interruption();
    Check& added = checks.emplace_back(Check{std::move(name), std::move(claim), {}});
    try {
        added.failure = test();
    } catch (const std::exception& error) {
        added.failure = std::string("it could not be checked: ") + error.what();
    }
}

bool Verdict::passed() const {
    return std::ranges::none_of(checks, [](const Check& check) { return check.failure.has_value(); });
}

namespace {

json::object verdict_json(const Verdict& verdict) {
    json::array checks;
    for (const Check& check : verdict.checks)
        checks.push_back(json::object{{"name", check.name},
                                      {"claim", check.claim},
                                      {"passed", !check.failure},
                                      {"failure", to_json(check.failure)}});
    return {{"passed", verdict.passed()}, {"checks", std::move(checks)}};
}

void print_verdict(const std::string& title, const Verdict& verdict) {
    std::vector<std::vector<std::string>> rows{{title, verdict.passed() ? "PASS" : "FAIL", ""}};
    for (const Check& check : verdict.checks)
        rows.push_back({"  " + check.name, check.failure ? "FAIL" : "pass", check.failure.value_or(check.claim)});
    print_table(rows);
}

}  // namespace
}  // namespace verification

int verify(const Invocation& call) {
    using namespace verification;
    Verdict isolation;
    Verdict egress;
    note("starting a second server, which can reach only mock hosts");
    Trial trial(call.config);
    note("checking egress");
    check_egress(egress, trial);
    note("checking isolation");
    check_canaries(isolation, trial);
    check_confinement(isolation, {call.config.data_dir, trial.data_dir()});

    const json::value sandbox = trial.api().list("/v1/sandboxes", 1).at(0);
    if (call.json) {
        print_json(json::object{{"runtime", sandbox.at("runtime")},
                                {"accelerator", sandbox.at("accelerator")},
                                {"isolation", verdict_json(isolation)},
                                {"egress", verdict_json(egress)}});
    } else {
        print_line("Runtime: " + cell(sandbox.at("runtime")) + ", " + cell(sandbox.at("accelerator")));
        print_verdict("ISOLATION", isolation);
        print_verdict("EGRESS", egress);
    }
    if (sandbox.at("accelerator") != "kvm")
        note(
            "guests are emulated, which is no security boundary whatever these checks say: it is for development and "
            "CI only");
    return isolation.passed() && egress.passed() ? 0 : 3;
}

}  // namespace berth::cli
