// When each sandbox was last used. That reaches the store within a second, or for a sandbox with a long idle timeout
// within a hundredth of it, so that busy sandboxes do not take up the database.
#pragma once

#include "control/core/claims.hpp"

namespace berth::control {

class ActivityLog {
public:
    ActivityLog(Context& context, Claims& claims) : context_(context), claims_(claims) {}

    void start();

    void touch(const SandboxId& id, Activity activity);

    /// The sandbox counts as in use by a command until the result goes away.
    ScopeExit hold(const SandboxId& id);

    /// Adds the activity that is not stored yet.
    void bring_up_to_date(Sandbox& sandbox) const;

    /// Within a transaction. Whether a command is running in the sandbox through any replica.
    bool is_held(store::Sql& sql, const SandboxId& id) const;

    /// Stores all that is not stored yet.
    Task<> flush();

private:
    /// A sandbox whose activity has been stored lately.
    struct Recent {
        Recent(Changes& changes, const SandboxId& id) : row_changed(changes, id.str()) {}

        Changes::Watch row_changed;  ///< Its timeout may have become shorter.
        Deadline until = never;
    };

    Task<> keep_storing();
    Task<> store_batch(std::map<SandboxId, LastActivity> batch);
    Task<> store_due();
    Task<> share_holds();

    Context& context_;
    Claims& claims_;
    std::map<SandboxId, LastActivity> unstored_;
    std::map<SandboxId, Recent> recent_;
    std::map<SandboxId, int> holds_;
    std::map<SandboxId, ScopeExit> claimed_;
    Signal touched_;
};

}  // namespace berth::control
