#include "guest/trust/exec_watch.hpp"

#include <sys/fanotify.h>

#include <array>
#include <span>

#include "guest/core/proc_file.hpp"

namespace berth::guest {

namespace {

/// Reading an event opens the file, which must not wait for a lease that a command holds on it.
constexpr unsigned event_flags = O_RDONLY | O_NONBLOCK | O_CLOEXEC;

}  // namespace

ExecWatch::ExecWatch(Poller& poller, const Trust& trust, const ProcessTree& helpers)
    : poller_(poller),
      trust_(trust),
      helpers_(helpers),
      events_(check(
          ::fanotify_init(FAN_CLASS_CONTENT | FAN_NONBLOCK | FAN_CLOEXEC | FAN_UNLIMITED_QUEUE | FAN_UNLIMITED_MARKS,
                          event_flags),
          "fanotify_init")),
      watch_(poller.watch(events_, EPOLLIN, [this] { take_events(); })) {
    add("/");
}

void ExecWatch::add(const Path& mount_point) const {
    check(::fanotify_mark(events_.get(), FAN_MARK_ADD | FAN_MARK_FILESYSTEM, FAN_OPEN_EXEC_PERM, AT_FDCWD,
                          mount_point.c_str()),
          "fanotify_mark");
}

void ExecWatch::stop() {
    // Closing is not enough, since a command that has yet to be executed has the descriptor too.
    ::fanotify_mark(events_.get(), FAN_MARK_FLUSH | FAN_MARK_FILESYSTEM, 0, AT_FDCWD, nullptr);
    while (take_events()) {
    }
    for (const Waiting& waiting : waiting_) allow(waiting.program);
    waiting_.clear();
    watch_.run();
    events_.reset();
}

bool ExecWatch::take_events() {
    std::array<fanotify_event_metadata, 32> events{};
    const ssize_t size = ::read(events_.get(), events.data(), sizeof events);
    for (const fanotify_event_metadata& event : std::span(events).first(std::max<ssize_t>(size, 0) / sizeof events[0]))
        consider(Fd(event.fd), event.pid);
    return size > 0;
}

void ExecWatch::consider(Fd program, pid_t pid) {
    std::error_code unknown;
    const Path path = std::filesystem::read_symlink(path_of(program), unknown);
    if (!Trust::has_own_store(path)) {
        ::fanotify_mark(events_.get(), FAN_MARK_ADD | FAN_MARK_IGNORED_MASK | FAN_MARK_EVICTABLE, FAN_OPEN_EXEC_PERM,
                        program.get(), nullptr);
        return allow(program);
    }
    const auto waiting = waiting_.emplace(waiting_.end(), std::move(program));
    const auto release = [this, waiting] {
        allow(waiting->program);
        waiting_.erase(waiting);
    };
    try {
        const std::string status = read_start("/proc/" + std::to_string(pid) + "/status", kib);
        waiting->helper = Helper::start(helpers_, [&](HelperLink&) {
            // The program starts once this ends, in whatever way.
            ::alarm(60);
            trust_.install_for(path, number_after(status, "Uid:").value_or(0));
            return nullptr;
        });
        waiting->watch = poller_.watch(waiting->helper.socket, EPOLLIN, release);
    } catch (const std::exception&) {
        release();
    }
}

void ExecWatch::allow(const Fd& program) const {
    const fanotify_response response{program.get(), FAN_ALLOW};
    std::ignore = ::write(events_.get(), &response, sizeof response);
}

}  // namespace berth::guest
