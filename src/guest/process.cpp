#include "guest/process.hpp"

#include <sys/ioctl.h>
#include <sys/wait.h>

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

}  // namespace

void Process::Channel::close() {
    watch.run();
    watched = false;
    fd.reset();
}

Process::Process(ProcessContext& context, std::string id, const Command& command)
    : context_(context),
      launch_(std::make_unique<Launch>(command)),
      pending_input_(from_base64(command.stdin_base64).value_or("")) {
    const Account& account = launch_->account();
    Pipe input = pending_input_.empty() ? Pipe{open_file("/dev/null", O_RDONLY), {}} : pipe_for(account);
    std::array<Pipe, 2> outputs{pipe_for(account), pipe_for(account)};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        outputs_.at(i).fd = std::move(outputs.at(i).read);
        set_nonblocking(outputs_.at(i).fd);
    }
    if (input.write) {
        input_.fd = std::move(input.write);
        set_nonblocking(input_.fd);
        input_.watch = context_.poller.watch(input_.fd, EPOLLOUT, [this] { feed_input(); });
    }
    info_ = {std::move(id), 0, command.argv, launch_->directory(), account.name, std::nullopt};
    if (command.timeout) timeout_at_ = after(*command.timeout);

    tree_ = context_.workload.make_tree();
    ScopeExit undo([this] {
        // The child reads the Launch, so it must be gone before that is.
        if (info_.pid != 0 && ::kill(info_.pid, SIGKILL) == 0) ::waitpid(info_.pid, nullptr, 0);
        context_.workload.remove_tree(tree_);
    });
    info_.pid = launch_->start(tree_, {input.read.get(), outputs[0].write.get(), outputs[1].write.get()});
    launch_watch_ = context_.poller.watch(launch_->progress(), EPOLLIN, [this] { launched(); });
    pace();
    undo.dismiss();
}

Process::~Process() { context_.retained -= log_.weight(); }

void Process::launched() {
    failure_ = launch_->failure();
    launch_watch_.run();
    launch_.reset();
    pump();
}

void Process::feed_input() {
    const ssize_t count = ::write(input_.fd.get(), pending_input_.data(), pending_input_.size());
    if (count < 0 && errno == EAGAIN) return;
    pending_input_.erase(0, count < 0 ? std::string::npos : count);
    if (!pending_input_.empty()) return;
    pending_input_.shrink_to_fit();
    input_.close();
}

std::size_t Process::collect(int descriptor, std::size_t limit) {
    Channel& output = outputs_.at(descriptor - 1);
    std::array<char, max_chunk> buffer;
    const ssize_t count = ::read(output.fd.get(), buffer.data(), std::min(limit, buffer.size()));
    if (count == 0) output.close();
    if (count <= 0) return 0;
    // After the exit, the pipe is still emptied, so that a child in the background neither blocks nor gets SIGPIPE.
    if (!ended_at_) {
        context_.retained -= log_.weight();
        log_.append(descriptor, {buffer.data(), static_cast<std::size_t>(count)});
        context_.retained += log_.weight();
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
    // One byte more than a chunk, so that at least one goes.
    trim(log_.bytes_after(0) - std::max<std::int64_t>(bytes, max_chunk + 1));
}

void Process::exited(int wait_status) {
    if (launch_) launched();
    // All that the process wrote is in its pipes by now. What comes later is its children's.
    for (const int descriptor : {1, 2}) {
        int waiting = 0;
        ::ioctl(outputs_.at(descriptor - 1).fd.get(), FIONREAD, &waiting);
        for (std::size_t left = waiting, count = 1; left > 0 && count > 0; left -= count)
            count = collect(descriptor, left);
    }
    Exit exit{ExitStatus::exited, WEXITSTATUS(wait_status), std::nullopt, now()};
    if (WIFSIGNALED(wait_status)) {
        exit.signal = WTERMSIG(wait_status);
        exit.status = timed_out_ ? ExitStatus::timed_out : ExitStatus::signaled;
        exit.code = timed_out_ ? 124 : 128 + WTERMSIG(wait_status);
    }
    info_.exit = exit;
    ended_at_ = Clock::now();
    timeout_at_.reset();
    input_.close();
    pending_input_ = std::string();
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
        const bool alive = !ended_at_ && ::kill(info_.pid, SIGKILL) == 0;
        return tree_.kill() || alive;
    }
    return !ended_at_ && (::kill(-info_.pid, number) == 0 || ::kill(info_.pid, number) == 0);
}

std::optional<Deadline> Process::tick(Deadline time) {
    if (timeout_at_ && *timeout_at_ <= time) {
        timeout_at_.reset();
        timed_out_ = true;
        signal(SIGKILL);
    }
    const auto expired = [&](const Reader& reader) { return !reader.stream && reader.held_until <= time; };
    if (std::erase_if(readers_, expired) != 0) pace();

    std::optional<Deadline> next = timeout_at_;
    for (const Reader& reader : readers_) {
        if (!reader.stream) next = std::min(reader.held_until, next.value_or(Deadline::max()));
    }
    return next;
}

void Process::postpone(Clock::duration delay) {
    if (timeout_at_) *timeout_at_ += delay;
    if (ended_at_) *ended_at_ += delay;
    for (Reader& reader : readers_) reader.held_until += delay;
}

bool Process::settle() {
    if (!ended_at_) return false;
    if (tree_.directory && context_.workload.remove_tree(tree_)) tree_.directory.reset();
    return !tree_.directory && !outputs_[0].fd && !outputs_[1].fd;
}

}  // namespace berth::guest
