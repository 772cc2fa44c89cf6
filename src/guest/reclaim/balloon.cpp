#include "guest/reclaim/balloon.hpp"

#include "guest/boot/drives.hpp"
#include "guest/core/proc_file.hpp"

namespace berth::guest {
namespace {

constexpr std::int64_t many_pages = 64 * mib / 4096;

bool has_balloon() {
    return std::ranges::any_of(list_directory("/sys/bus/virtio/devices"), [](const std::string& device) {
        return trim(read_file("/sys/bus/virtio/devices/" + device + "/device")) == "0x0005";
    });
}

/// The count includes those that have been freed again.
std::int64_t pages_allocated() {
    const std::string counts = read_start("/proc/vmstat", 4 * kib);
    return number_after(counts, "\npgalloc_dma32 ").value_or(0) + number_after(counts, "\npgalloc_normal ").value_or(0);
}

}  // namespace

Balloon::Balloon() : tries_left_(has_balloon() ? 5 : 0), pages_at_boot_(pages_allocated()) {
    // Pages on a CPU's own list are not reported, and by default an eighth of the memory can linger there.
    if (tries_left_ != 0) write_file("/proc/sys/vm/percpu_pagelist_high_fraction", "256");
}

void Balloon::load_if_needed() {
    if (tries_left_ == 0 || pages_allocated() - pages_at_boot_ < many_pages) return;
    // A try can fail for the very shortage of memory that has led to it.
    const bool is_loaded = ::access("/sys/bus/virtio/drivers/virtio_balloon", F_OK) == 0;
    tries_left_ = is_loaded ? 0 : tries_left_ - 1;
    if (is_loaded || ::fork() != 0) return;
    std::string module = "virtio_balloon";
    std::array<char*, 3> argv{nullptr, module.data(), nullptr};
    run_modprobe(argv.data());
}

}  // namespace berth::guest
