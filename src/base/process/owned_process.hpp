// How a server finds the VMMs and gateways that an earlier one left, by nothing that a guest in control of one could
// change: they all run in the installation's group, and a file that only root can write says which is which.
#pragma once

#include "base/process/subprocess.hpp"

namespace berth {

/// Tells the servers of one host apart.
std::string installation_of(const Path& data_dir);
gid_t group_of(const std::string& installation);

/// Every live process in the installation's group.
std::vector<Subprocess> owned_processes(const std::string& installation);

/// If the record cannot be written, the process is ended, since nobody could find it again.
void record_process(const Path& record, const Subprocess& process);

/// The process of a record, if it is still alive.
std::optional<Subprocess> recorded_process(const Path& record);

/// Returns once the process is gone. It blocks.
void end_process(const Subprocess& process);

}  // namespace berth
