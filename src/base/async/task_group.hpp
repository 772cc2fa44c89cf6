// Running tasks side by side. Each has an owner that can cancel and join it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/async/task.hpp"

namespace berth {

/// Runs the tasks side by side, waits for all of them, and then throws the first error. Cancelling the caller cancels
/// them.
Task<> all_of(std::vector<Task<>> tasks);

Task<> both(Task<> first, Task<> second);

/// Owns background tasks and logs what they throw. A task starts after `spawn` returns.
class TaskGroup {
public:
    explicit TaskGroup(Executor executor);
    TaskGroup(const TaskGroup&) = delete;
    TaskGroup& operator=(const TaskGroup&) = delete;

    /// It can only cancel, since a destructor cannot await. An owner whose tasks borrow from it calls `stop` first.
    ~TaskGroup();

    const Executor& executor() const { return executor_; }

    /// A group that has been cancelled drops the task.
    void spawn(std::string name, Task<> task);
    std::size_t size() const;

    /// False if some still run at the deadline.
    Task<bool> join(Deadline deadline);

    /// For good. Each task ends at its next wait, or when the blocking work that it awaits has ended.
    void cancel();

    /// Cancels and joins. The caller is not one of its tasks.
    Task<bool> stop(Deadline deadline = never);

private:
    struct State;
    Executor executor_;
    std::shared_ptr<State> state_;
};

}  // namespace berth
