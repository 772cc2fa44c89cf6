// Which VMMs this host can run, best first: Firecracker, QEMU on KVM, and emulation.
#pragma once

#include "vmm/runtime.hpp"

namespace berth::worker {

struct RuntimeOptions {
    std::string runtime = "auto";
    std::string accelerator = "auto";
    Path firecracker;  ///< Empty: the one that Berth installed, or else the one in PATH.
    Path cache_dir;
    bool serves_other_hosts = false;
};

inline Path installed_firecracker(const Path& cache_dir) { return cache_dir / "firecracker"; }

struct RuntimePlan {
    struct Candidate {
        vmm::Program program;
        bool unproven = false;  ///< It counts only once a guest has booted on it.
    };

    std::vector<Candidate> candidates;
    std::string why_not_kvm;
    std::string why_not_firecracker;
    std::string why_not_emulation;  ///< Empty if it may stand in for KVM.

    /// Throws unless it may.
    void require_emulation() const;

    /// Throws, naming the cause, if the settings leave none. It blocks.
    static RuntimePlan make(const RuntimeOptions& options, const Path& data_dir);

    /// From now on the data directory's guests are emulated only if the settings ask for that.
    static void note_kvm(const Path& data_dir);

    /// Keeps the outcome of a boot, until the kernel or the VMM changes. `failure` is empty if the guest answered.
    static void note_probe(const Path& data_dir, const vmm::Program& program, const std::string& failure);
};

}  // namespace berth::worker
