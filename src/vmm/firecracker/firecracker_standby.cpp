#include "vmm/firecracker/firecracker_standby.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <csignal>

#include "vmm/common.hpp"

namespace berth::vmm {

Tether::Tether() {
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    near_.reset(ends[0]);
    far_.reset(ends[1]);
}

void Tether::tie(const Subprocess& process) const {
    // The first process of a namespace gets only the signals that it handles. On this one, Firecracker exits.
    check(::fcntl(far_.get(), F_SETSIG, SIGHUP), "tether a VMM");
    check(::fcntl(far_.get(), F_SETOWN, process.pid()), "tether a VMM");
    check(::fcntl(far_.get(), F_SETFL, O_ASYNC), "tether a VMM");
}

void Tether::cut() {
    check(::fcntl(far_.get(), F_SETFL, 0), "untether a VMM");
    near_.reset();
    far_.reset();
}

std::vector<JailFile> snapshot_in_jail(const Path& root, const Path& memory, const Path& state) {
    // The pool's own mode is what keeps others out.
    for (const Path& file : {memory, state}) check(::chmod(file.c_str(), 0444), "chmod");
    return {{state, root / "state"}, {memory, root / "memory"}};
}

Task<> FirecrackerStandby::show_and_load(Path memory, Path state) {
    co_await threads_.run([&] { Jail::add_files(vm_->process().pid(), snapshot_in_jail("/", memory, state)); });
    co_await vm_->load();
}

Task<> FirecrackerStandby::load(Path memory, Path state) {
    co_await start_or_kill(*vm_, show_and_load(std::move(memory), std::move(state)));
}

std::unique_ptr<Vm> FirecrackerStandby::release() {
    tether_.cut();
    return std::move(vm_);
}

}  // namespace berth::vmm
