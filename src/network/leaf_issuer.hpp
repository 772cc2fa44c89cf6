// A worker's intermediate CA. Its key is made here, stays in this process's memory, and is replaced as it ages.
#pragma once

#include "base/crypto/certificates.hpp"
#include "network/options.hpp"

namespace berth::network {

class LeafIssuer {
public:
    explicit LeafIssuer(Millis rotation) : rotation_(rotation) {}

    /// `name` is canonical, and the caller has checked that the policy allows it.
    Task<channel::Leaf> certify(ControlServices& control, Threads& threads, std::string name);

private:
    Millis rotation_;
    openssl::Issuer issuer_;
    Timestamp rotate_at_ = 0;
    Semaphore rotating_{1};
};

}  // namespace berth::network
