// The coroutine tools. All of them belong to one event loop, and `Threads` is the only way off it.
#pragma once

#include "base/async/signal.hpp"
#include "base/async/task_group.hpp"
#include "base/async/threads.hpp"
