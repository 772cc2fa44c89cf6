// The one account of a worker's memory. Replicas place by its totals, and the worker has the last word.
#pragma once

#include <map>

#include "base/ids.hpp"

namespace berth::cluster {

class Ledger {
public:
    /// Replaces what the VM had. A spare VM is a pool's, and gives way to any other.
    void book(const VmId& vm, std::int64_t memory_mib, bool spare) {
        release(vm);
        (spare ? spare_ : committed_).add(vm, memory_mib);
    }

    void release(const VmId& vm) {
        committed_.take(vm);
        spare_.take(vm);
    }

    /// A sandbox has taken a spare VM.
    void commit(const VmId& vm) {
        if (is_spare(vm)) committed_.add(vm, spare_.take(vm));
    }

    std::int64_t committed_mib() const { return committed_.total; }
    std::int64_t spare_mib() const { return spare_.total; }
    bool is_spare(const VmId& vm) const { return spare_.entries.contains(vm); }

private:
    struct Account {
        void add(const VmId& vm, std::int64_t memory_mib) { total += entries[vm] = memory_mib; }

        std::int64_t take(const VmId& vm) {
            const auto entry = entries.extract(vm);
            const std::int64_t memory_mib = entry ? entry.mapped() : 0;
            total -= memory_mib;
            return memory_mib;
        }

        std::map<VmId, std::int64_t> entries;
        std::int64_t total = 0;
    };

    Account committed_;
    Account spare_;
};

}  // namespace berth::cluster
