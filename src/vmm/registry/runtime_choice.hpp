// Which VMMs this host can run, best first: each driver on KVM, and then emulation.
#pragma once

#include "vmm/registry/registry.hpp"

namespace berth::vmm {

struct RuntimeOptions {
    std::string runtime = "auto";
    std::string accelerator = "auto";
    std::map<std::string, Path> programs;  ///< By driver, where the settings give a path.
    Path cache_dir;
    bool serves_other_hosts = false;
};

struct RuntimePlan {
    struct Candidate {
        Program program;
        bool unproven = false;  ///< It counts only once a guest has booted on it.
    };

    std::vector<Candidate> candidates;
    std::string why_not_kvm;
    std::string why_not_preferred;  ///< Why the first driver was passed over.
    std::string why_not_emulation;  ///< Empty if it may stand in for KVM.

    /// Records why no guest runs on KVM with this program.
    void pass_over(const Program& program, std::string why);

    /// Throws unless emulation may stand in for KVM.
    void require_emulation() const;

    /// Throws, naming the cause, if the settings leave none. It blocks.
    static RuntimePlan make(const RuntimeOptions& options, const Path& data_dir);

    /// The other versions of `current` that have to stay for their snapshots, which it joins from now on. It blocks.
    static std::vector<Program> keep_versions(const Program& current, const Path& cache_dir, const Path& data_dir);

    /// From now on the data directory's guests are emulated only if the settings ask for that.
    static void note_kvm(const Path& data_dir);

    /// Keeps the outcome of a boot, until the kernel or the VMM changes. `failure` is empty if the guest answered.
    static void note_probe(const Path& data_dir, const Program& program, const std::string& failure);
};

}  // namespace berth::vmm
