// Keeps a template's apps running. Each run of one is a command.
#pragma once

#include "guest/process/process_table.hpp"
#include "model/templates/app.hpp"

namespace berth::guest {

class Supervisor {
public:
    explicit Supervisor(ProcessTable& processes) : processes_(processes) {}

    /// Does nothing if it has some already.
    void start(const std::vector<App>& apps);

    /// After a reboot, which has ended them all. Each runs again, however it ended.
    void start_over();

    /// Does what is due, and returns when it next needs to.
    std::optional<Deadline> tick();

    std::vector<AppStatus> statuses() const;

    /// The end of the output of all its runs. Throws `not_found`.
    Bytes log_of(const std::string& name) const;

private:
    struct Supervised {
        Command command;
        AppStatus status;
        std::string process;  ///< While it runs.
        std::string earlier_log;
        std::deque<Deadline> recent_starts;
        Deadline restart_at;
    };

    void launch(Supervised& app);
    static void note_end(Supervised& app, int code, const std::string& output);

    ProcessTable& processes_;
    std::vector<Supervised> apps_;
};

}  // namespace berth::guest
