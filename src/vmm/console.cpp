#include "vmm/console.hpp"

namespace berth::vmm {
namespace {

constexpr std::size_t pipe_size = 64 * kib;
constexpr auto read_interval = 100ms;

}  // namespace

Console::Console(const Executor& executor, const Path& pipe, Fd ended)
    : pipe_(executor, open_file(pipe, O_RDWR | O_NONBLOCK)), ended_(executor, std::move(ended)) {}

void Console::start(TaskGroup& tasks, std::function<void()> on_halt) {
    on_halt_ = std::move(on_halt);
    tasks.spawn("read a console", follow(shared_from_this()));
    tasks.spawn("watch a VMM", await_end(shared_from_this()));
}

void Console::close() {
    on_halt_ = nullptr;
    pipe_.close();
    ended_.close();
}

const ConsoleTail& Console::tail() {
    std::string more(pipe_size, '\0');
    more.resize(std::max<ssize_t>(::read(pipe_.get(), more.data(), more.size()), 0));
    for (std::size_t at = 0; (at = more.find(expected_complaint, at)) != std::string::npos;) {
        const std::size_t start = more.rfind('\n', at) + 1;
        more.erase(start, std::min(more.find('\n', at), more.size()) + 1 - start);
        at = start;
    }
    tail_.append(more);
    return tail_;
}

Task<> Console::follow(std::shared_ptr<Console> self) {
    while (co_await self->pipe_.wait_readable(never)) {
        // The machine has no way to power off.
        const std::string& text = self->tail().text.value;
        if (self->on_halt_ && (text.contains("] reboot: Power ") || text.contains("] reboot: System halted")))
            self->on_halt_();
        co_await sleep_for(read_interval);
    }
}

Task<> Console::await_end(std::shared_ptr<Console> self) {
    if (co_await self->ended_.wait_readable(never) && self->on_halt_) self->on_halt_();
}

}  // namespace berth::vmm
