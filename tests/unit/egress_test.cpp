#include <gtest/gtest.h>

#include "gateway/codec/http1.hpp"
#include "gateway/codec/sent_secrets.hpp"
#include "model/egress/egress_rules.hpp"
#include "model/network/audit.hpp"
#include "model/network/secret.hpp"

namespace berth {
namespace {

std::vector<Destination> destinations(const std::vector<std::string>& rules) {
    std::vector<Destination> parsed;
    parsed.reserve(rules.size());
    for (const std::string& rule : rules) parsed.push_back(Destination::parse(rule, "rule"));
    return parsed;
}

Decision decide(const NetworkPolicy& policy, const Flow& flow, const Perimeter& perimeter = {}) {
    return EgressRules({.spec = {.policy = policy}}, perimeter).decide(flow);
}

Flow raw_to(std::string_view address, std::uint16_t port = 80) {
    return {Traffic::raw, "", Address::parse(address), port};
}

TEST(EgressRules, NoOperatorOpensAReservedRangeOrTheApi) {
    const NetworkPolicy everything{.default_allow = true, .allow = destinations({"0.0.0.0/0"})};
    const Perimeter wide{.opened = {"0.0.0.0/0", "203.0.113.1"}, .host_addresses = {"203.0.113.1"}, .api_port = 8080};
    for (const char* range : reserved_ranges()) {
        const std::string first = Cidr::parse(range).value_or(Cidr()).first().str();
        EXPECT_EQ(decide(everything, raw_to(first), wide).rule, "platform") << range;
    }
    for (const char* range : private_ranges()) {
        const std::string first = Cidr::parse(range).value_or(Cidr()).first().str();
        EXPECT_FALSE(decide(everything, raw_to(first)).allowed) << range;
        EXPECT_TRUE(decide(everything, raw_to(first), wide).allowed) << range;
    }
    EXPECT_TRUE(decide(everything, raw_to("203.0.113.1", 5432), wide).allowed);
    EXPECT_FALSE(decide(everything, raw_to("203.0.113.1", 8080), wide).allowed);
}

TEST(EgressRules, AServiceMayBeOnLoopbackButAtNoOtherReservedAddressNorTheApi) {
    const Perimeter perimeter{.closed = {"10.1.0.0/16"}, .host_addresses = {"203.0.113.1"}, .api_port = 8080};
    const auto fits = [&](std::string_view place) {
        return !unfit_for_service(SocketAddress::parse(place, 80).value_or(SocketAddress()), perimeter);
    };
    for (const std::string_view range : reserved_ranges())
        EXPECT_EQ(fits(range.substr(0, range.find('/'))), range.starts_with("127.")) << range;
    EXPECT_TRUE(fits("10.2.0.1:8080") && fits("203.0.113.1:8000"));
    EXPECT_FALSE(fits("10.1.0.1") || fits("203.0.113.1:8080") || fits("127.0.0.2:8080"));
}

TEST(NetworkPolicy, TheStricterOfTwoKeepsTheNarrowerRuleByRequest) {
    const NetworkPolicy source{.allow = destinations({"GET a.test/v1/x", "b.test", "POST c.test", "d.test/*/x"})};
    const NetworkPolicy usual{.allow = destinations({"a.test/v1/*", "GET b.test", "GET c.test", "d.test/x"})};
    EXPECT_EQ(stricter_of(source, usual).allow, destinations({"GET a.test/v1/x", "GET b.test"}));
}

TEST(EgressRules, ANameRuleIsDialledByNameAndInspectedUnlessExempt) {
    const NetworkPolicy policy{.allow = destinations({"*.test", "tcp://ssh.example:22"}),
                               .exemptions = destinations({"pinned.test"})};
    const auto outcome = [&](Traffic traffic, const char* name, std::uint16_t port) {
        const Decision decision = decide(policy, {traffic, name, Address::parse("198.51.100.1"), port});
        return std::tuple(decision.allowed, decision.by_name, decision.inspected);
    };
    EXPECT_EQ(outcome(Traffic::tls, "a.test", 443), std::tuple(true, true, true));
    EXPECT_EQ(outcome(Traffic::tls, "pinned.test", 443), std::tuple(true, true, false));
    EXPECT_EQ(outcome(Traffic::raw, "ssh.example", 22), std::tuple(true, true, false));
    EXPECT_EQ(outcome(Traffic::raw, "a.test", 443), std::tuple(false, false, false));
    EXPECT_EQ(outcome(Traffic::udp, "a.test", 443), std::tuple(false, false, false));
}

TEST(NetworkPolicy, TheStricterOfTwoAllowsNothingThatEitherForbids) {
    const std::vector<NetworkPolicy> policies{
        {},
        {.default_allow = true},
        {.default_allow = true, .deny = destinations({"a.test", "203.0.113.7"})},
        {.allow = destinations({"*.test", "203.0.113.0/24"})},
        {.allow = destinations({"a.test:443", "*.b.test:8443", "203.0.113.7:22", "tcp://a.test:22"})}};
    std::vector<Flow> flows{raw_to("203.0.113.7", 22), raw_to("203.0.113.8", 22), {Traffic::raw, "a.test", {}, 22}};
    for (const char* name : {"a.test", "x.b.test", "c.example"}) {
        for (const std::uint16_t port : {80, 443, 8443}) flows.push_back({Traffic::tls, name, {}, port, true});
    }
    for (const NetworkPolicy& one : policies) {
        for (const NetworkPolicy& other : policies) {
            for (const Flow& flow : flows)
                EXPECT_EQ(decide(stricter_of(one, other), flow).allowed,
                          decide(one, flow).allowed && decide(other, flow).allowed)
                    << encode(one) << encode(other) << flow.name << flow.port;
        }
    }
}

TEST(EgressRules, ADeniedNameNeedsOthersToBeNamedOnlyWhereHttpCouldCarryIt) {
    NetworkPolicy policy{.default_allow = true, .deny = destinations({"bad.test", "mail.test:993"})};
    const Flow nameless{Traffic::tls, "", Address::parse("203.0.113.7"), 443};
    EXPECT_FALSE(decide(policy, nameless).allowed);
    EXPECT_FALSE(decide(policy, raw_to("203.0.113.7", 80)).allowed);
    EXPECT_TRUE(decide(policy, raw_to("203.0.113.7", 22)).allowed);
    const Decision mail = decide(policy, {Traffic::tls, "good.test", Address::parse("203.0.113.7"), 993});
    EXPECT_TRUE(mail.allowed && !mail.inspected);
    policy.intercept = false;
    EXPECT_FALSE(decide(policy, nameless).allowed);
}

TEST(Secret, APlaceholderDoesNotPassForARule) {
    const NetworkPolicy policy{.credential_rules = {{"r", "a.test", 443, "/v1", {}, {{"Authorization", "token"}}}}};
    SecretUse use{
        {{"token", "credential rule r", {"authorization"}}, {"token", SecretUse::by_placeholder, {"authorization"}}},
        "a.test",
        443,
        "GET",
        "/v1/x"};
    use.match_rules(policy);
    EXPECT_EQ(use.items[0].bindings.size(), 1);
    EXPECT_TRUE(use.items[1].bindings.empty());
}

TEST(Destination, PrintsAsItParses) {
    for (const char* rule : {"a.test", "*.a.test:80,443", "tcp://a.test:22", "udp://198.51.100.0/24:53"})
        EXPECT_EQ(Destination::parse(rule, "rule").str(), rule);
    for (const char* rule : {"", "*", "a.*.test", "a.test:0", "a.test:65536", "ftp://a.test", "1.2.3", "1.2.3.4/33"})
        EXPECT_THROW(Destination::parse(rule, "rule"), Error) << rule;
}

TEST(Destination, AHostMayHaveTheNameOfAMethod) {
    for (const char* rule : {"report", "report/a", "report/a /b", "GET report/ /b", "report. /", "report:80 /"}) {
        const Destination parsed = Destination::parse(rule, "rule");
        EXPECT_EQ(parsed.value, "report");
        EXPECT_EQ(parsed.str(), rule);
    }
    for (const char* rule : {"report /a", "get,head /a", "REPORT/a /b"})
        EXPECT_THROW(Destination::parse(rule, "rule"), Error) << rule;
}

TEST(UntrustedJson, RefusesARepeatedKey) {
    EXPECT_NO_THROW(parse_untrusted_json(R"({"a:": [{"deny": ":"}, {"deny": "\":"}]})"));
    EXPECT_THROW(parse_untrusted_json(R"({"a": [{"deny": [1], "deny": []}]})"), Error);
}

TEST(Secret, AScopeHoldsOnlyWholeSegments) {
    EXPECT_TRUE(within_scope("/team/x", "/team"));
    EXPECT_TRUE(within_scope("/team", "/"));
    EXPECT_FALSE(within_scope("/teamwork", "/team"));
    EXPECT_FALSE(within_scope("/", "/team"));
}

TEST(AuditBuffer, HoldsABoundedNumberAndLosesNoCount) {
    AuditBuffer buffer;
    constexpr int flood = 100'000;
    const Timestamp time = now();
    for (int i = 0; i < flood; ++i) buffer.add({.host = std::to_string(i) + ".test"}, time);
    const std::vector<AuditRecord> records = buffer.take(flood, time, true);
    EXPECT_LT(records.size(), 2 * AuditBuffer::burst);
    std::int64_t total = 0;
    for (const AuditRecord& record : records) total += record.count;
    EXPECT_EQ(total, flood);
    EXPECT_TRUE(buffer.empty());
}

TEST(Time, Rfc3339ReadsOffsetsAndFractions) {
    EXPECT_EQ(parse_rfc3339("1970-01-01T01:00:01.5+01:00"), 1'500'000);
    const Timestamp time = now();
    EXPECT_EQ(parse_rfc3339(to_rfc3339(time)), time);
    for (const char* text : {"", "2026-01-31", "2026-13-01T00:00:00Z", "2026-01-31T12:00:00", "2026-01-31T12:00:00Zx"})
        EXPECT_FALSE(parse_rfc3339(text)) << text;
}

TEST(Redactor, WhatWaitsDoesNotDependOnWhetherItStartsTheSecret) {
    gateway::Needles needles;
    gateway::add_needles(needles, "key_0123456789");
    for (const std::string guess : {"key_0123", "key_0124"}) {
        gateway::Redactor redactor(needles);
        EXPECT_EQ(redactor.feed("echo: " + guess), "echo: ");
        EXPECT_EQ(redactor.release(), guess);
        EXPECT_EQ(redactor.feed("456789\n"), guess == "key_0123" ? "******\n" : "456789\n");
    }
}

TEST(SentSecrets, NoNumberOfHostsMakesItForgetOne) {
    gateway::SentSecrets sent;
    const auto host = [](int number) { return "h" + std::to_string(number) + ".a.test"; };
    sent.add(host(0), {"key_0123456789"});
    EXPECT_EQ(sent.needles_for(host(1)), nullptr);
    for (int number = 1; number < 1000; ++number) sent.add(host(number), {"key_0123456789"});
    for (int number = 0; number < 1000; ++number) {
        ASSERT_NE(sent.needles_for(host(number)), nullptr);
        EXPECT_NE(std::ranges::count(*sent.needles_for(host(number)), "key_0123456789"), 0);
    }
}

TEST(SentSecrets, TheLatest128ValuesAreKept) {
    gateway::SentSecrets sent;
    const auto value = [](int number) { return "rotated_" + std::to_string(number); };
    for (int number = 0; number < 130; ++number) sent.add("a.test", {value(number)});
    for (int number = 0; number < 130; ++number)
        EXPECT_EQ(std::ranges::count(*sent.needles_for("a.test"), value(number)) != 0, number >= 2) << number;
}

TEST(Http1Reader, TakesAStatusWithoutAReason) {
    std::string_view input = "HTTP/1.1 204\r\n\r\n";
    EXPECT_EQ(gateway::Http1Reader(gateway::Http1Reader::Kind::response).head(input).value_or(gateway::Head()).status,
              204);
}

TEST(Http1Reader, ReadsChunksAndTrailersThatArriveByteByByte) {
    const std::string message =
        "POST / HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\nX: 1\r\nY: 2\r\n\r\n";
    gateway::Http1Reader reader(gateway::Http1Reader::Kind::request);
    bool in_body = false;
    std::string body;
    std::size_t used = 0;
    for (std::size_t arrived = 1; arrived <= message.size(); ++arrived) {
        std::string_view input = std::string_view(message).substr(used, arrived - used);
        in_body = in_body || reader.head(input);
        if (in_body) body += reader.body(input).value_or("");
        used = arrived - input.size();
    }
    EXPECT_TRUE(reader.done());
    EXPECT_EQ(body, "hi");
    EXPECT_EQ(reader.take_trailers().size(), 2U);
}

}  // namespace
}  // namespace berth
