// A response, however it is cut up. The input is a secret on one line, and then a body in which \1 stands for it.
#include "gateway/codec/redaction.hpp"

#include "base/text.hpp"
#include "fuzz.hpp"

namespace berth {
namespace {

using namespace gateway;

std::string pass(const std::shared_ptr<const Needles>& needles, std::string_view body, std::size_t piece, bool gzip) {
    ResponseRedactor redactor(needles);
    Head head{.status = 200, .fields = {{"content-encoding", gzip ? "gzip" : "identity"}}, .has_body = true};
    redactor.head(head);
    std::string out;
    for (std::size_t at = 0; at < body.size(); at += piece) out += redactor.body(body.substr(at, piece));
    return out + redactor.release();
}

}  // namespace

void fuzz(std::string_view input) {
    const std::uint8_t mode = take_byte(input);
    const std::size_t piece = 1 + (mode / 2);
    const std::string secret(take_line(input).substr(0, 64));
    const auto needles = std::make_shared<Needles>();
    add_needles(*needles, secret);
    if (mode % 2 == 1) {
        try {
            require(pass(needles, input, piece, true) == input, "a compressed body passes unchanged or not at all");
        } catch (const Refusal& refusal) {
            require(refusal.status() == 502, "the host is at fault");
        }
        return;
    }

    const std::string body = join(split(input.substr(0, 1024), '\1'), secret);
    const std::string out = pass(needles, body, piece, false);
    require(out.size() == body.size(), "the length stays");
    for (std::size_t i = 0; i < out.size(); ++i) require(out[i] == body[i] || out[i] == '*', "bytes are only masked");
    bool any = false;
    for (const std::string& needle : *needles) {
        for (std::size_t at = body.find(needle); at != std::string::npos; at = body.find(needle, at + 1)) {
            any = true;
            require(out.substr(at, needle.size()) == std::string(needle.size(), '*'),
                    "no byte of a secret gets through");
        }
    }
    require(any || out == body, "a body without a secret is unchanged");
}

}  // namespace berth
