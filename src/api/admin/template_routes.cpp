// Templates and their releases.
#include "api/core/call.hpp"
#include "api/native/format/policy_format.hpp"
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

json::object release_json(const Release& release) {
    const TemplateConfig& config = release.config;
    return {{"id", to_json(release.id)},
            {"template_name", release.name},
            {"reference", release.name + (release.tags.empty() ? "@" + release.digest : ":" + release.tags[0])},
            {"tags", to_json(release.tags)},
            {"content_hash", release.digest},
            {"runtime", nullptr},
            {"arch", "x86_64"},
            {"built_at", to_rfc3339(release.created_at)},
            {"artifact_size_bytes", nullptr},
            {"has_base_snapshot", true},
            {"base_snapshot_size_bytes", nullptr},
            {"snapshots", json::array(1, json::object{{"vcpu", release.shape.vcpu},
                                                      {"memory_mib", release.shape.memory_mib},
                                                      {"snapshot_hash", release.digest}})},
            {"resources", to_json(release.shape)},
            {"user", to_json(config.user)},
            {"workdir", to_json(config.workdir)},
            {"start_command", to_json(config.start)},
            {"ready_command", to_json(config.ready)}};
}

/// An organization may have put a template of its own under such a name.
bool comes_with_berth(const control::Template& found) {
    const auto is_berths = [](const Release& release) { return control::is_built_in(release); };
    return found.settings.name == "base" ||
           (control::is_built_in(found.settings.name) && std::ranges::all_of(found.releases, is_berths));
}

void add_unbuilt(std::vector<control::Template>& all) {
    const auto name_of_template = [](const control::Template& one) { return one.settings.name; };
    for (TemplateSettings& settings : control::built_in_templates()) {
        if (std::ranges::count(all, settings.name, name_of_template) == 0) all.push_back({std::move(settings)});
    }
    std::ranges::sort(all, {}, name_of_template);
}

json::object template_json(const Call& call, const control::Template& found) {
    const TemplateSettings& settings = found.settings;
    json::array variants;
    for (const Release& release : found.releases) variants.push_back(release_json(release));
    return {
        {"name", settings.name},
        {"description", to_json(settings.description)},
        {"built_in", comes_with_berth(found)},
        {"variants", std::move(variants)},
        {"network_policy",
         policy_json(settings.network_policy.value_or(NetworkPolicy()), call.caller().role >= Role::member)},
        {"has_network_policy", settings.network_policy.has_value()},
        {"default_auto_lifecycle", settings.idle ? json::value(auto_lifecycle_json(*settings.idle)) : json::value()},
        {"created_at", to_rfc3339(settings.created_at)},
        {"updated_at", to_rfc3339(settings.updated_at)}};
}

Task<> page_of_templates(Call& call) {
    const std::string after = call.page_position().value_or("");
    json::array items;
    std::string last;
    std::vector<control::Template> all = co_await call.control().templates().list(call.caller());
    if (call.query_flag("include_unbuilt", false)) add_unbuilt(all);
    for (const control::Template& found : all) {
        if (found.settings.name <= after) continue;
        if (std::ssize(items) == call.page_limit()) co_return co_await call.reply_page(std::move(items), last);
        last = found.settings.name;
        items.push_back(template_json(call, found));
    }
    co_await call.reply_page(std::move(items), std::nullopt);
}

Task<> list_templates(Call& call) {
    json::array items;
    for (const control::Template& found : co_await call.control().templates().list(call.caller()))
        items.push_back(template_json(call, found));
    co_await call.reply(std::move(items));
}

Task<> list_releases(Call& call) {
    json::array items;
    for (const control::Template& found : co_await call.control().templates().list(call.caller())) {
        if (call.query("template_name").value_or(found.settings.name) != found.settings.name) continue;
        for (const Release& release : found.releases) items.push_back(release_json(release));
    }
    co_await call.reply(std::move(items));
}

Task<> get_template(Call& call) {
    const std::string& name = call.parameter("name");
    json::object body = template_json(call, co_await call.control().templates().get(call.caller(), name));
    if (const std::optional<std::string> line = co_await call.control().built_ins().progress(call.caller(), name))
        body["build_progress"] = *line;
    co_await call.reply(std::move(body));
}

Task<> put_template(Call& call, bool is_new) {
    const Field body = call.body();
    control::TemplatePatch patch{body["description"].optional_text()};
    if (body["network_policy"]) patch.network_policy = read_network_policy(body["network_policy"]);
    patch.clear_network_policy = body["clear_network_policy"].boolean_or(false);
    if (patch.clear_network_policy && patch.network_policy)
        throw body["clear_network_policy"].invalid("excludes network_policy");
    if (body["default_auto_lifecycle"]) patch.idle = read_auto_lifecycle(body["default_auto_lifecycle"]);
    const std::string name = is_new ? body["name"].text() : call.parameter("name");
    if (body["name"].optional_text().value_or(name) != name) throw body["name"].invalid("cannot be changed");
    co_await call.reply(
        template_json(call, co_await call.control().templates().put(call.caller(), name, std::move(patch), is_new)));
}

Task<> remove_template(Call& call) {
    co_await call.control().templates().remove(call.caller(), call.parameter("name"));
    co_await call.reply(nullptr);
}

Task<> tag_release(Call& call) {
    co_await call.reply(release_json(co_await call.control().templates().tag(
        call.caller(), ReleaseId::parse(call.parameter("release_id")), read_name(call.body()["tag"]))));
}

Task<> untag_release(Call& call) {
    co_await call.control().templates().untag(call.caller(), ReleaseId::parse(call.parameter("release_id")),
                                              call.parameter("tag"));
    co_await call.reply(nullptr);
}

Task<> remove_release(Call& call) {
    co_await call.control().templates().remove_release(call.caller(), ReleaseId::parse(call.parameter("release_id")));
    co_await call.reply(nullptr);
}

}  // namespace

void add_template_routes(Routes& routes) {
    using enum Surface;
    const std::string one = "/templates/{name}";
    const std::string release = "/template-releases/{release_id}";
    routes.insert(
        routes.end(),
        {
            Route{management, "GET", "/templates", "listTemplates", "List templates, by name", trait::paged, "", 200,
                  "Template page", page_of_templates}
                .with_query({"include_unbuilt"}),
            {management, "GET", one, "getTemplate", "Get a template and its releases", 0, "", 200, "Template",
             get_template},
            {admin, "GET", "/templates", "listAllTemplates", "List templates", 0, "", 200, "Template[]",
             list_templates},
            {admin, "POST", "/templates", "createTemplate", "Create a template with no release", 0, "TemplateSettings",
             201, "Template", [](Call& call) { return put_template(call, true); }},
            {admin, "GET", one, "getTemplateSettings", "Get a template and its defaults", 0, "", 200, "Template",
             get_template},
            {admin, "PATCH", one, "updateTemplateSettings", "Set a template's description or default policies", 0,
             "TemplateSettings", 200, "Template", [](Call& call) { return put_template(call, false); }},
            {admin, "DELETE", one, "deleteTemplate", "Delete a template and its releases", 0, "", 204, "",
             remove_template},
            {admin,
             "GET",
             "/template-releases",
             "listTemplateReleases",
             "List releases",
             0,
             "",
             200,
             "Release[]",
             list_releases,
             {"template_name"}},
            {admin, "PUT", release + "/tag", "tagTemplateRelease", "Move a tag to a release", 0, "TagRequest", 200,
             "Release", tag_release},
            {admin, "DELETE", release + "/tags/{tag}", "untagTemplateRelease", "Take a tag off a release", 0, "", 204,
             "", untag_release},
            {admin, "DELETE", release, "deleteTemplateRelease", "Delete a release", 0, "", 204, "", remove_release},
        });
}

}  // namespace berth::api
