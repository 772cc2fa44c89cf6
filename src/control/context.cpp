#include "control/context.hpp"

#include "base/crypto.hpp"
#include "store/template_queries.hpp"

namespace berth::control {

void Context::enter(Phase next) {
    phase = next;
    phase_changed.notify_all();
}

void Context::require_open() const {
    if (phase > Phase::ready) throw Error(Code::service_unavailable, "the server is shutting down");
}

void Context::announce(const Sandbox& sandbox) {
    changes.notify(sandbox.id.str());
    if (const std::optional<Timestamp> due = sandbox.due_at()) {
        newly_due = std::min(*due, newly_due.value_or(*due));
        schedule_changed.notify_all();
    }
}

Task<Release> Context::find_release(Caller caller, std::string reference) {
    const TemplateRef wanted = TemplateRef::parse(reference);
    if (canonical_template_name(wanted.name) == "base") co_return choose_release(wanted, {fleet.base()});
    co_return co_await database.read([&](store::Sql& sql) {
        if (store::find_template(sql, caller, wanted.name))
            return choose_release(wanted, store::releases_of(sql, caller, wanted.name));
        std::vector<std::string> names;
        for (const TemplateSettings& other : store::list_templates(sql, caller)) names.push_back(other.name);
        throw Error(Code::not_found,
                    "there is no template " + quote(wanted.name) + ", only " + printable(join(names, ", "), 500));
    });
}

void Context::check_limits(const Resources& resources) const {
    const auto check_one = [](const std::string& field, std::optional<std::int64_t> value, std::int64_t least,
                              std::int64_t most) {
        if (value && (*value < least || *value > most)) {
            throw invalid_field("resources." + field,
                                "must be between " + std::to_string(least) + " and " + std::to_string(most));
        }
    };
    check_one("vcpu", resources.vcpu, 1, options.largest.vcpu);
    check_one("memory_mib", resources.memory_mib, 256, options.largest.memory_mib);
    check_one("disk_mib", resources.disk_mib, 1, options.largest.disk_mib);
}

channel::Identity identity_of(const SandboxId& id) {
    return {"sbx-" + id.str().substr(id.str().size() - 12), sha256_hex("machine-id " + id.str()).substr(0, 32)};
}

}  // namespace berth::control
