#include "guest/process/process.hpp"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>

#include <algorithm>

namespace berth::guest {

using channel::FrameType;

namespace {

constexpr std::int64_t retained_bytes = 8 * mib;
constexpr std::int64_t max_lead = 256 * kib;
constexpr std::size_t max_chunk = 64 * kib;

/// The user owns the pipe, or opening /dev/stdout would be refused.
Pipe pipe_for(const Account& account) {
    Pipe pipe = make_pipe();
    check(::fchown(pipe.read.get(), account.uid, account.gid), "chown a pipe");
    return pipe;
}

/// So that a process's record fits in a reply.
std::vector<std::string> start_of(const std::vector<std::string>& argv) {
    constexpr std::size_t max_arguments = 4096;
    std::vector<std::string> kept;
    std::size_t room = 256 * kib;
    for (const std::string& argument : argv) {
        if (argument.size() > room || kept.size() == max_arguments) break;
        room -= kept.emplace_back(argument).size();
    }
    return kept;
}

}  // namespace

void Process::Channel::close() {
    watch.run();
    watched = false;
    fd.reset();
}

Process::Process(ProcessContext& context, std::string id, const Command& command)
    : context_(context),
      launch_(std::make_unique<Launch>(command)),
      on_terminal_(command.pty.has_value()),
      stop_signal_(command.stop_signal),
      input_(context.poller, context.host) {
    const Account& account = launch_->account();
    const std::array<Fd, 3> streams = command.pty ? open_terminal(*command.pty) : open_pipes(command);
    input_.write(
        {.data = {from_base64(command.stdin_base64).value_or("")}, .close = !command.open_stdin && !on_terminal_},
        std::nullopt);
    info_ = {std::move(id), 0,           start_of(command.argv), launch_->directory(), account.name,
             std::nullopt,  command.tag, command.note,           on_terminal_};
    if (command.timeout) timeout_at_ = after(*command.timeout);

    tree_ = context_.workload.make_tree();
    ScopeExit undo([this] {
        // The child reads the Launch, so it must be gone before that is.
        if (pid_ != 0 && ::kill(pid_, SIGKILL) == 0) ::waitpid(pid_, nullptr, 0);
        context_.workload.release_tree(tree_);
    });
    pid_ = launch_->start(tree_, {streams[0].get(), streams[1].get(), streams[2].get()});
    info_.pid = pid_;
    launch_watch_ = context_.poller.watch(launch_->progress(), EPOLLIN, [this] { launched(); });
    pace();
    undo.dismiss();
}

Process::~Process() { context_.retained -= log_.weight(); }

void Process::launched() {
    failure_ = launch_->failure();
    if (launch_->own_pid() != 0) info_.pid = launch_->own_pid();
    launch_watch_.run();
    launch_.reset();
    pump();
}

/// This and the next return the process's ends.
std::array<Fd, 3> Process::open_pipes(const Command& command) {
    std::array<Fd, 3> ends;
    if (command.open_stdin || !command.stdin_base64.empty()) {
        Pipe pipe = pipe_for(launch_->account());
        struct stat status{};
        if (::fstat(pipe.read.get(), &status) == 0) input_pipe_ = status.st_ino;
        ends[0] = std::move(pipe.read);
        input_.open(std::move(pipe.write), false);
    } else {
        ends[0] = open_file("/dev/null", O_RDONLY);
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
        Pipe pipe = pipe_for(launch_->account());
        set_nonblocking(pipe.read);
        outputs_.at(i).fd = std::move(pipe.read);
        ends.at(i + 1) = std::move(pipe.write);
    }
    return ends;
}

std::array<Fd, 3> Process::open_terminal(const TerminalSize& size) {
    const auto copy_of = [](const Fd& fd) { return Fd(check(::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0), "dup")); };
    Fd& master = outputs_[0].fd;
    master = open_file("/dev/ptmx", O_RDWR | O_NOCTTY);
    check(::unlockpt(master.get()), "unlock a terminal");
    Fd device(check(::ioctl(master.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal"));
    check(::fchown(device.get(), launch_->account().uid, -1), "chown a terminal");
    termios modes{};
    ::tcgetattr(device.get(), &modes);
    modes.c_iflag |= IUTF8;
    ::tcsetattr(device.get(), TCSANOW, &modes);
    resize(size);
    input_.open(copy_of(master), true);
    return {copy_of(device), copy_of(device), std::move(device)};
}

void Process::resize(const TerminalSize& size) const {
    if (!on_terminal_) throw Error(Code::invalid_request, "the process has no terminal");
    const winsize window{size.rows, size.cols};
    ::ioctl(outputs_[0].fd.get(), TIOCSWINSZ, &window);
}

std::size_t Process::collect(int descriptor, std::size_t limit) {
    Channel& output = outputs_.at(descriptor - 1);
    std::array<char, max_chunk> buffer;
    const ssize_t count = ::read(output.fd.get(), buffer.data(), std::min(limit, buffer.size()));
    // A terminal ends with EIO.
    if (count == 0 || (count < 0 && errno == EIO)) output.close();
    if (count <= 0) return 0;
    if (stragglers_) stragglers_->note_output();
    // After the end, the pipe is still emptied, so that a child in the background neither blocks nor gets SIGPIPE.
    if (!ended_at_) {
        context_.retained -= log_.weight();
        log_.append(descriptor, {buffer.data(), static_cast<std::size_t>(count)});
        context_.retained += log_.weight();
        info_.chunks = log_.last();
        trim(retained_bytes);
    }
    return count;
}

void Process::trim(std::int64_t bytes) {
    context_.retained -= log_.weight();
    log_.trim(bytes, fastest_cursor().value_or(log_.last()));
    context_.retained += log_.weight();
}

void Process::shed(std::int64_t bytes) {
    // Only whole chunks go. If that came to less than `bytes`, a newer command would lose the rest.
    trim(log_.bytes_after(0) - bytes - static_cast<std::int64_t>(max_chunk));
}

void Process::exited(int wait_status) {
    if (launch_) launched();
    Exit& exit = exit_.emplace(ExitStatus::exited, WEXITSTATUS(wait_status), std::nullopt, now());
    if (WIFSIGNALED(wait_status)) {
        exit.signal = WTERMSIG(wait_status);
        exit.status = timed_out_ ? ExitStatus::timed_out : ExitStatus::signaled;
        exit.code = timed_out_ ? 124 : 128 + WTERMSIG(wait_status);
    }
    input_.close();
    if (!has_writers()) return end();
    stragglers_.emplace(tree_, input_pipe_);
}

bool Process::has_writers() const {
    std::array<pollfd, 2> ends{{{outputs_[0].fd.get(), 0, 0}, {outputs_[1].fd.get(), 0, 0}}};
    ::poll(ends.data(), ends.size(), 0);
    return std::ranges::any_of(ends, [](const pollfd& end) { return end.fd >= 0 && (end.revents & POLLHUP) == 0; });
}

void Process::end() {
    // Before the pipes are emptied, since a writer may have its last word in between.
    if (exit_) {
        const TreeUsage usage = tree_.usage();
        exit_->output_open = stragglers_ && has_writers();
        exit_->oom_killed = usage.oom_kills > 0 && exit_->code != 0 && !timed_out_;
        exit_->cpu_micros = usage.cpu_micros;
        exit_->peak_memory_bytes = usage.peak_memory_bytes;
    }
    for (const int descriptor : {1, 2}) {
        // A terminal does not say how much it holds.
        int waiting = on_terminal_ ? max_lead : 0;
        if (!on_terminal_) ::ioctl(outputs_.at(descriptor - 1).fd.get(), FIONREAD, &waiting);
        for (std::size_t left = waiting, count = 1; left > 0 && count > 0; left -= count)
            count = collect(descriptor, left);
    }
    stragglers_.reset();
    info_.exit = exit_;
    ended_at_ = Clock::now();
    timeout_at_.reset();
    pump();
}

void Process::attach(StreamId stream, std::int64_t after) {
    // A reader that comes back takes over the held place nearest to its own.
    const auto distance = [&](const Reader& reader) {
        return reader.stream ? std::numeric_limits<std::int64_t>::max() : std::abs(reader.cursor - after);
    };
    const auto held = std::ranges::min_element(readers_, {}, distance);
    if (held != readers_.end() && !held->stream) readers_.erase(held);
    // A place past the end is none that this process gave out, so the reader starts again after a gap.
    readers_.push_back({.stream = stream, .cursor = after > log_.last() ? -1 : after});
    pump();
}

bool Process::has_reader(StreamId stream) const {
    return std::ranges::any_of(readers_, [&](const Reader& reader) { return reader.stream == stream; });
}

void Process::detach(StreamId stream) {
    std::erase_if(readers_, [&](const Reader& reader) { return reader.stream == stream; });
    pace();
}

void Process::hold_readers() {
    for (Reader& reader : readers_) {
        if (std::exchange(reader.stream, std::nullopt)) reader.held_until = after(hold_time);
    }
}

void Process::release_holds() {
    if (std::erase_if(readers_, [](const Reader& reader) { return !reader.stream; }) != 0) pace();
}

void Process::pump() {
    if (launch_) return;
    for (auto reader = readers_.begin(); reader != readers_.end();) {
        const std::optional<StreamId> stream = reader->stream;
        reader = stream && serve(*reader, *stream) ? readers_.erase(reader) : reader + 1;
    }
    pace();
}

/// Returns whether the reader has had everything.
bool Process::serve(Reader& reader, StreamId stream) {
    HostLink& host = context_.host;
    if (failure_) {
        host.fail(stream, *failure_);
        return true;
    }
    if (!std::exchange(reader.greeted, true))
        host.send(stream, FrameType::event, encode(channel::ProcessEvent{.pid = info_.pid}));
    while (reader.cursor < log_.last()) {
        if (!host.has_credit(stream)) return false;
        if (reader.cursor + 1 < log_.first()) {
            reader.cursor = log_.first() - 1;
            host.send(stream, FrameType::event,
                      encode(channel::ProcessEvent{.gap = channel::Gap{log_.first(), log_.dropped()}}));
            continue;
        }
        const OutputLog::Chunk& chunk = log_.read(++reader.cursor);
        std::string prefix(1, static_cast<char>(chunk.descriptor));
        channel::append_big_endian(prefix, reader.cursor, 8);
        host.send(stream, FrameType::data, prefix, chunk.bytes);
    }
    if (info_.exit) host.reply(stream, to_json(info_.exit));
    return info_.exit.has_value();
}

std::optional<std::int64_t> Process::fastest_cursor() const {
    if (readers_.empty()) return std::nullopt;
    return std::ranges::max(readers_, {}, &Reader::cursor).cursor;
}

void Process::pace() {
    const std::int64_t lead = context_.retained > ProcessContext::retention_cap ? 1 : max_lead;
    const bool flowing = ended_at_ || log_.bytes_after(fastest_cursor().value_or(log_.last())) < lead;
    for (const int descriptor : {1, 2}) {
        Channel& output = outputs_.at(descriptor - 1);
        if (!output.fd || output.watched == flowing) continue;
        output.watch = !flowing ? ScopeExit() : context_.poller.watch(output.fd, EPOLLIN, [this, descriptor] {
            collect(descriptor, max_chunk);
            pump();
        });
        output.watched = flowing;
    }
}

bool Process::signal(int number) {
    if (number == SIGKILL) {
        // Root can move the process out of its cgroup.
        const bool alive = !exit_ && ::kill(pid_, SIGKILL) == 0;
        return tree_.kill() || alive;
    }
    // Those that a key can send go where the key would send them.
    const bool by_key = on_terminal_ && (number == SIGINT || number == SIGQUIT || number == SIGTSTP);
    if (by_key && !ended_at_ && ::ioctl(outputs_[0].fd.get(), TIOCSIG, number) == 0) return true;
    return !ended_at_ && (::kill(-pid_, number) == 0 || exit_ || ::kill(pid_, number) == 0);
}

std::optional<Deadline> Process::tick(Deadline time) {
    if (stragglers_) {
        const bool held = std::ranges::any_of(outputs_, [](const Channel& one) { return one.fd && !one.watched; });
        if (!has_writers() || timeout_at_.value_or(Deadline::max()) <= time || stragglers_->have_finished(held)) end();
    }
    if (timeout_at_ && *timeout_at_ <= time) {
        timeout_at_.reset();
        timed_out_ = true;
        signal(SIGKILL);
    }
    const auto expired = [&](const Reader& reader) { return !reader.stream && reader.held_until <= time; };
    if (std::erase_if(readers_, expired) != 0) pace();

    std::optional<Deadline> next = stragglers_ ? stragglers_->next_look() : timeout_at_;
    for (const Reader& reader : readers_) {
        if (!reader.stream) next = std::min(reader.held_until, next.value_or(Deadline::max()));
    }
    return next;
}

void Process::postpone(Clock::duration delay) {
    if (timeout_at_) *timeout_at_ += delay;
    if (stragglers_) stragglers_->postpone(delay);
    if (ended_at_) *ended_at_ += delay;
    for (Reader& reader : readers_) reader.held_until += delay;
}

bool Process::settle() {
    if (!ended_at_) return false;
    if (tree_.directory) context_.workload.release_tree(tree_);
    return !tree_.directory && !outputs_[0].fd && !outputs_[1].fd;
}

}  // namespace berth::guest
