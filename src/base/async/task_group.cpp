#include "base/async/task_group.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/co_spawn.hpp>

#include "base/async/signal.hpp"
#include "base/log.hpp"

namespace berth {

namespace asio = boost::asio;

namespace {

using Cancellers = std::list<asio::cancellation_signal>;

/// The task is in `running` until just before `done` is called.
void launch(const Executor& executor, Cancellers& running, Task<> task,
            std::function<void(const std::exception_ptr&)> done) {
    const auto own = running.emplace(running.end());
    auto finish = [&running, own, then = std::move(done)](const std::exception_ptr& thrown) {
        running.erase(own);
        then(thrown);
    };
    asio::co_spawn(executor, std::move(task), asio::bind_cancellation_slot(own->slot(), std::move(finish)));
}

void cancel_all(Cancellers& running) {
    for (asio::cancellation_signal& canceller : running) canceller.emit(asio::cancellation_type::terminal);
}

Task<> start_later(Task<> task) {
    co_await yield();
    co_await std::move(task);
}

}  // namespace

Task<> all_of(std::vector<Task<>> tasks) {
    if (tasks.size() == 1) co_await std::move(tasks[0]);
    if (tasks.size() <= 1) co_return;
    const Executor executor = co_await asio::this_coro::executor;
    std::exception_ptr failure;
    Cancellers running;
    std::size_t left = tasks.size();
    Suspension working;
    for (Task<>& task : tasks) {
        launch(executor, running, std::move(task), [&](const std::exception_ptr& thrown) {
            if (!failure) failure = thrown;
            if (--left == 0) working.resume();
        });
    }
    co_await working.wait(never, [&] { cancel_all(running); });
    if (failure) std::rethrow_exception(failure);
}

Task<> both(Task<> first, Task<> second) {
    std::vector<Task<>> tasks;
    tasks.push_back(std::move(first));
    tasks.push_back(std::move(second));
    return all_of(std::move(tasks));
}

struct TaskGroup::State {
    Cancellers running;
    bool cancelled = false;
    Signal finished;
};

TaskGroup::TaskGroup(Executor executor) : executor_(std::move(executor)), state_(std::make_shared<State>()) {}

TaskGroup::~TaskGroup() { cancel(); }

void TaskGroup::spawn(std::string name, Task<> task) {
    if (state_->cancelled) return;
    launch(executor_, state_->running, start_later(std::move(task)),
           [state = state_, title = std::move(name)](const std::exception_ptr& thrown) {
               if (thrown && !state->cancelled) log::error(title + ": " + to_error(thrown).what());
               state->finished.notify_all();
           });
}

std::size_t TaskGroup::size() const { return state_->running.size(); }

Task<bool> TaskGroup::join(Deadline deadline) {
    co_return co_await state_->finished.wait_until([this] { return size() == 0; }, deadline);
}

void TaskGroup::cancel() {
    if (!std::exchange(state_->cancelled, true)) cancel_all(state_->running);
}

Task<bool> TaskGroup::stop(Deadline deadline) {
    cancel();
    return join(deadline);
}

}  // namespace berth
