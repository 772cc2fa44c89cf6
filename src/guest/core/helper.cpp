#include "guest/core/helper.hpp"

#include <linux/sched.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "guest/core/namespaces.hpp"

namespace berth::guest {
namespace {

[[noreturn]] void run_helper(int socket, const std::function<json::value(HelperLink&)>& work) {
    constexpr int place = 3;
    if (children_mounts() && ::setns(children_mounts().get(), CLONE_NEWNS) != 0) ::_exit(1);
    ::dup2(socket, place);
    ::close_range(place + 1, ~0U, 0);
    HelperLink link{Fd(place)};
    channel::Reply reply;
    try {
        reply.result = work(link);
    } catch (const std::filesystem::filesystem_error& error) {
        reply.failure = Failure::from(path_error("use", error.path1().native(), error.code().value()));
    } catch (const std::exception&) {
        reply.failure = Failure::from(to_error(std::current_exception()));
    }
    const std::string last = static_cast<char>(channel::FrameType::close) + encode(reply);
    ::_exit(::write(place, last.data(), last.size()) < 0 ? 1 : 0);
}

}  // namespace

void HelperLink::send(channel::FrameType type, std::string_view payload) const {
    const std::array<iovec, 2> parts{{{&type, 1}, {const_cast<char*>(payload.data()), payload.size()}}};
    check(::writev(socket_.get(), parts.data(), parts.size()), "reach the agent");
}

void HelperLink::send_bytes(std::string_view bytes) const {
    for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), channel::max_input)))
        send(channel::FrameType::data, bytes.substr(0, channel::max_input));
}

std::string_view HelperLink::read() {
    if (ended_) return {};
    buffer_.resize(max_helper_message);
    const ssize_t count = ::read(socket_.get(), buffer_.data(), buffer_.size());
    if (count <= 0) throw Error(Code::internal, "the input was cut off");
    ended_ = count == 1;
    return std::string_view(buffer_).substr(1, count - 1);
}

Helper Helper::start(const ProcessTree& tree, const std::function<json::value(HelperLink&)>& work) {
    std::array<int, 2> ends{};
    check(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
    Helper helper{Fd(ends[0])};
    const Fd theirs(ends[1]);
    int handle = -1;
    clone_args arguments{};
    arguments.flags = CLONE_INTO_CGROUP | CLONE_PIDFD;
    arguments.pidfd = reinterpret_cast<std::uintptr_t>(&handle);
    arguments.exit_signal = SIGCHLD;
    arguments.cgroup = tree.directory.get();
    const long pid = ::syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid == 0) run_helper(theirs.get(), work);
    if (pid < 0) throw Error(Code::capacity_unavailable, system_error("start a process in the guest").what());
    helper.process = Fd(handle);
    helper.pid = static_cast<pid_t>(pid);
    return helper;
}

void Helper::kill() const { ::syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0); }

}  // namespace berth::guest
