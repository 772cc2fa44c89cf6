#include "model/templates/template.hpp"

#include "base/fs/files.hpp"

namespace berth {
namespace {

constexpr const char* init_variable = "BERTH_INIT";

}  // namespace

Command TemplateConfig::complete(Command command) const {
    command.env.insert(env.begin(), env.end());
    if (!command.user) command.user = user;
    if (!command.as_container && as_container && !command.pty) command.as_container = true;
    if (workdir && !starts_at_home(command.cwd.value_or("")))
        command.cwd = command.cwd ? (Path(*workdir) / *command.cwd).string() : *workdir;
    return command;
}

bool TemplateConfig::allows_init() const {
    const std::string wish = env.contains(init_variable) ? env.at(init_variable) : "auto";
    if (wish != "auto" && wish != "none")
        throw invalid_field(init_variable, "must be auto or none, not " + quote(wish));
    return wish == "auto";
}

void TemplateConfig::drop_services() {
    start = ready = {};
    apps.clear();
    boots_init = false;
}

Release choose_release(const TemplateRef& reference, const std::vector<Release>& releases) {
    for (const Release& release : releases) {
        if (reference.tag.empty() ? release.digest.starts_with(reference.digest_prefix)
                                  : std::ranges::count(release.tags, reference.tag) != 0) {
            return release;
        }
    }
    const std::string name = "template " + quote(reference.name);
    if (releases.empty())
        throw Error(Code::failed_precondition, name + " has no release: no build of it has succeeded",
                    Reason::template_has_no_release);
    throw Error(Code::failed_precondition, name + " has no release " + quote(reference.tag + reference.digest_prefix),
                Reason::template_release_not_found);
}

}  // namespace berth
