#include "control/guest/volume_files.hpp"

namespace berth::control {
namespace {

constexpr int max_tries = 4;

SandboxSpec keeper_for(const Volume& volume) {
    return {.name = "files-of-" + volume.id.str(),
            .idle = IdlePolicy::timeout(30s, IdleAction::remove),
            .schedule = {.enabled = false},
            .network = {.scope = volume.scope},
            .mounts = {{.volume = volume.id, .path = "/volume"}},
            .keeps_volume = true};
}

}  // namespace

Task<Caller> VolumeFiles::owner_of(VolumeId id) {
    const auto volume = co_await context_.database.read([&](store::Sql& sql) { return store::find_volume(sql, id); });
    if (!volume) throw Error(Code::not_found, "there is no volume " + id.str());
    co_return Caller{volume->org};
}

Task<Sandbox> VolumeFiles::holder_of(Caller caller, VolumeId id) {
    const ScopeExit turn = co_await choosing_.acquire();
    const Volume volume = co_await volumes_.get(caller, id);
    SandboxId holder = volume.readers.empty() ? volume.writer : volume.readers[0];
    if (holder.empty())
        holder = (co_await sandboxes_.create(caller, keeper_for(volume), {.policy = NetworkPolicy()}, {})).sandbox;
    co_return co_await sandboxes_.get(std::move(caller), holder);
}

Task<ScopeExit> VolumeFiles::hold(VolumeId id, SandboxId holder) {
    const auto in_use = std::make_shared<ScopeExit>(activity_.hold(holder));
    const auto claim = std::make_shared<ScopeExit>(co_await claims_.share(Volumes::files_claim(id)));
    co_return ScopeExit([in_use, claim] {
        claim->run();
        in_use->run();
    });
}

Task<channel::Conduit> VolumeFiles::open(Caller caller, VolumeId id, channel::Call which, channel::FileCall call) {
    // Between a look and the call, a keeper can go, or a sandbox can take the volume.
    for (int tries = 1;; ++tries) {
        Reason reason = Reason::none;
        try {
            const Sandbox holder = co_await holder_of(caller, id);
            const auto mount = std::ranges::find(holder.spec.mounts, id, &VolumeMount::volume);
            if (mount == holder.spec.mounts.end()) throw not_running(holder.id, State::deleting);
            call.root = mount->path;
            ScopeExit in_use = co_await hold(id, holder.id);
            channel::Conduit conduit = co_await access_.open_files(caller, holder.id, which, call);
            conduit.keep(std::move(in_use));
            co_return conduit;
        } catch (const Error& error) {
            if (error.code() == Code::quota_exceeded)
                throw error.with_message(std::string("a volume's files are served by a sandbox, and ") + error.what());
            if (error.code() != Code::conflict && error.code() != Code::not_found) throw;
            if (tries == max_tries)
                throw Error(Code::conflict, std::string("the volume's files are out of reach: ") + error.what());
            reason = error.reason();
        }
        if (reason == Reason::sandbox_not_running) co_await volumes_.vacate(caller, id);
    }
}

}  // namespace berth::control
