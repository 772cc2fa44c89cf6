#include "cluster/agent/jobs.hpp"

namespace berth::cluster {

ScopeExit Jobs::use(const std::string& name) {
    ++things_[name].users;
    return ScopeExit([this, name] {
        if (--things_.at(name).users != 0) return;
        things_.erase(name);
        if (on_free) on_free(name);
    });
}

void Jobs::note(const WorkerRequest& request) {
    std::map<std::string, ScopeExit>& kept = jobs_[{request.replica, request.job}];
    if (!request.vm.empty()) kept.try_emplace(request.vm.str(), use(request.vm.str()));
    for (const SnapshotId& snapshot : request.snapshots) kept.try_emplace(snapshot.str(), use(snapshot.str()));
}

void Jobs::release_if(const std::function<bool(std::int64_t, std::int64_t)>& over) {
    std::erase_if(jobs_, [&](const auto& job) { return over(job.first.first, job.first.second); });
}

Task<ScopeExit> Jobs::take_turn(std::string name) {
    const auto used = std::make_shared<ScopeExit>(use(name));
    const auto turn = std::make_shared<ScopeExit>(co_await things_.at(name).turn.acquire());
    co_return ScopeExit([used, turn] {
        turn->run();
        used->run();
    });
}

std::size_t Jobs::users_of(const std::string& name) const {
    const auto found = things_.find(name);
    return found == things_.end() ? 0 : found->second.users;
}

}  // namespace berth::cluster
