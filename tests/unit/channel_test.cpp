#include <gtest/gtest.h>

#include <random>

#include "channel/multiplexer.hpp"
#include "channel/stream.hpp"
#include "expect_error.hpp"

namespace berth::channel {
namespace {

std::string frame(FrameType type, std::uint32_t stream, std::string_view payload = "") {
    std::string bytes;
    append_frame(bytes, type, stream, payload);
    return bytes;
}

std::string greeting(const std::string& nonce = "nonce", std::uint32_t version = protocol_version) {
    return std::string(sync_marker) + nonce + frame(FrameType::hello, version);
}

Multiplexer connected() {
    Multiplexer host("nonce");
    host.receive(greeting());
    host.open(Request{});
    host.take_output();
    return host;
}

TEST(Channel, TheRemainsOfEarlierConnectionsAreSkippedHoweverTheyArrive) {
    const std::string bytes = frame(FrameType::data, 1, "cut off").substr(0, 11) + greeting("older") + greeting() +
                              frame(FrameType::data, 1, "new");
    for (std::size_t piece = 1; piece <= bytes.size(); ++piece) {
        Multiplexer host("nonce");
        const std::uint32_t stream = host.open(Request{});
        for (std::size_t at = 0; at < bytes.size(); at += piece) host.receive(bytes.substr(at, piece));
        EXPECT_EQ(host.take(stream).value_or(Frame()).payload, "new") << piece;
        EXPECT_FALSE(host.take(stream));
    }
}

TEST(Channel, InputNeverContainsTheMarkerAndArrivesWhole) {
    const std::string marker(sync_marker);
    const std::string several = marker + marker.substr(1) + "x" + marker;
    for (const std::string& bytes : {marker, marker.substr(1), several}) {
        std::string wire;
        append_input(wire, 0xff, bytes);
        EXPECT_FALSE(wire.contains(marker));
        Decoder decoder(max_host_payload);
        decoder.feed(wire);
        std::string received;
        while (const std::optional<Frame> part = decoder.next()) received += part->payload.substr(1);
        EXPECT_EQ(received, bytes);
    }
}

TEST(Channel, AGuestGetsNoMoreInputThanItHasReadAndConfirmed) {
    Multiplexer host = connected();
    while (host.writable(1)) host.write(1, std::string(max_input, 'x'));
    host.receive(frame(FrameType::credit, 1, std::to_string(max_input)));
    EXPECT_FALSE(host.writable(1));
    host.take_output();
    EXPECT_TRUE(host.writable(1));
    EXPECT_THROW(host.receive(frame(FrameType::credit, 1, std::to_string(input_window))), Error);
}

TEST(Channel, OnlyAListOfProcessesMayBeLarge) {
    const std::string large(2 * max_input, 'x');
    for (const FrameType type : {FrameType::data, FrameType::event, FrameType::close})
        EXPECT_THROW(connected().receive(frame(type, 1, large)), Error);
    Multiplexer host = connected();
    EXPECT_EQ(host.receive(frame(FrameType::close, host.open(Request{Call::list_processes}), large)).size(), 1U);
}

TEST(Channel, AnAgentOfAVersionThatNoReleaseHasIsRefused) {
    EXPECT_EQ(error_of([] { Multiplexer("nonce").receive(greeting("nonce", 1)); }),
              "it speaks version 1, which this server does not know");
}

TEST(Channel, AGuestMayAnswerRequestsThatWereGivenUpBeforeItsGreeting) {
    Multiplexer host("nonce");
    const std::uint32_t late = host.open(Request{});
    host.abandon(late);
    const std::uint32_t awaited = host.open(Request{});
    host.receive(greeting() + frame(FrameType::close, late) + frame(FrameType::close, awaited, "reply"));
    EXPECT_EQ(host.take(awaited).value_or(Frame()).payload, "reply");
}

TEST(Channel, EachViolationIsNamed) {
    const auto after = [](const std::string& bytes) { return error_of([&] { connected().receive(bytes); }); };
    EXPECT_EQ(after(std::string(8, '\0')), "a frame has the unknown type 0");
    EXPECT_EQ(after("\x03\xff\xff\xff\x01\x01\x01\x01"), "a frame claims 16777215 bytes");
    EXPECT_EQ(after(frame(FrameType::open, 1)), "it sent a frame that only the host may send");
    EXPECT_EQ(after(frame(FrameType::data, 2)), "it sent data that nobody asked for");
    EXPECT_EQ(after(frame(FrameType::close, 1) + frame(FrameType::data, 1)), "it wrote to a stream that it had closed");
    const std::string quarter = frame(FrameType::data, 1, std::string(initial_credit / 4, 'x'));
    EXPECT_EQ(after(quarter + quarter + quarter + quarter + frame(FrameType::data, 1)), "it sent more than its credit");
    EXPECT_THROW(Multiplexer("nonce").receive(greeting("nonce", protocol_version + 1)), Error);
}

TEST(Channel, FloodsEnd) {
    const auto flood = [](Multiplexer host, const std::string& bytes) {
        return error_of([&] {
            for (int i = 0; i < 100'000; ++i) host.receive(bytes);
        });
    };
    EXPECT_EQ(flood(connected(), frame(FrameType::event, 1)), "it sent more than its credit");
    Multiplexer abandoned = connected();
    abandoned.abandon(1);
    EXPECT_EQ(flood(abandoned, frame(FrameType::data, 1)), "it sent data that nobody asked for");
    EXPECT_EQ(flood(Multiplexer("nonce"), std::string(65536, 'x')), "it sent data that nobody asked for");
}

TEST(Channel, CreditReturnsOnlyAsFramesAreRead) {
    Multiplexer host = connected();
    const std::string quarter(initial_credit / 4, 'x');
    for (int round = 0; round < 10; ++round) {
        host.receive(frame(FrameType::data, 1, quarter) + frame(FrameType::data, 1, quarter));
        host.take(1);
        EXPECT_FALSE(host.has_output());
        host.take(1);
        EXPECT_EQ(host.take_output(), frame(FrameType::credit, 1, std::to_string(2 * cost_of(quarter.size()))));
    }
}

TEST(Channel, ClientsCannotCrowdOutTheLifecycle) {
    Multiplexer host = connected();
    const auto crowd = [&] {
        for (int i = 0; i < 2000; ++i) host.open(Request{Call::attach});
    };
    EXPECT_EQ(error_of(crowd), "the sandbox has too many requests under way");
    EXPECT_NO_THROW(host.open(Request{Call::freeze}));
}

TEST(Channel, AGuestCannotPoseAsTheServer) {
    try {
        result_of(
            {FrameType::close, 1, R"({"failure":{"code":"unauthorized","message":"a\nb","reason":"channel_lost"}})"});
        FAIL();
    } catch (const Error& error) {
        EXPECT_EQ(error.code(), Code::internal);
        EXPECT_STREQ(error.what(), R"(a\x0ab)");
        EXPECT_FALSE(is_channel_lost(error));
    }
}

TEST(Channel, DamagedTrafficIsAcceptedOrRefusedAndNeverWorse) {
    const std::string valid =
        frame(FrameType::event, 1, R"({"pid":1})") + frame(FrameType::close, 1, R"({"result":{"code":3}})");
    std::mt19937 random(7);
    int refused = 0;
    for (int round = 0; round < 5000; ++round) {
        std::string bytes = valid;
        bytes[random() % bytes.size()] = static_cast<char>(random());
        const auto read = [&] {
            Multiplexer host = connected();
            host.receive(bytes);
            while (const auto next = host.take(1)) {
                if (next->type == FrameType::close) from_guest<Exit>(result_of(*next));
            }
        };
        refused += error_of(read) == "no error" ? 0 : 1;
    }
    EXPECT_GT(refused, 1000);
    EXPECT_LT(refused, 5000);
}

TEST(Channel, ResumeTravelsAsWords) {
    EXPECT_EQ((Resume{5, "ab", Identity{"host", "id"}}.to_words()), "5 ab host id");
    EXPECT_EQ(Resume::from_words("5 ab host id").to_words(), "5 ab host id");
    EXPECT_FALSE(Resume::from_words(Resume{5}.to_words()).identity);
}

}  // namespace
}  // namespace berth::channel
