// Makes the guest's programs trust the deployment's root certificate.
#pragma once

#include "base/fs/files.hpp"
#include "guest/core/accounts.hpp"
#include "model/command.hpp"

namespace berth::guest {

class Trust {
public:
    /// Takes the certificate's files from the initramfs.
    Trust();

    /// Puts them on the disk where they are missing. The disk is the user's, so what cannot be written is left out.
    void install() const;

    /// Whether it is Java or a browser, which read neither the system's bundle nor a variable.
    static bool has_own_store(const Path& program);

    /// For such a program, which `user` is about to run. Call it in a helper, since the user's files can block.
    void install_for(const Path& program, uid_t user) const;

    /// Whether the file is a bundle that exists only because of `install`.
    static bool is_own_bundle(const Path& file);

    /// For programs that do not read the system's bundle by themselves.
    static Environment variables();

private:
    void install_nss(const Account& account) const;

    std::map<std::string, std::string> files_;
};

}  // namespace berth::guest
