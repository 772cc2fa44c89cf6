#include "network/leaf_issuer.hpp"

namespace berth::network {
namespace {

/// How long certificates outlast their renewal, for gateways whose server is away.
constexpr auto grace = 72h;

}  // namespace

Task<channel::Leaf> LeafIssuer::certify(ControlServices& control, Threads& threads, std::string name) {
    const ScopeExit turn = co_await rotating_.acquire();
    if (now() >= rotate_at_) {
        const Timestamp next = now() + rotation_;
        openssl::Key key = openssl::make_key();
        const std::string pem = co_await control.sign_intermediate(openssl::public_pem(key), next + grace);
        issuer_ = {std::move(key), openssl::read_certificate(pem)};
        rotate_at_ = next;
    }
    co_return co_await threads.run([&] {
        const openssl::Key key = openssl::make_key();
        const openssl::Certificate leaf = openssl::issue(issuer_, openssl::Role::leaf, name, key, rotate_at_ + grace);
        return channel::Leaf{openssl::to_pem(leaf) + openssl::to_pem(issuer_.certificate), openssl::to_pem(key),
                             rotate_at_, rotate_at_ + grace};
    });
}

}  // namespace berth::network
