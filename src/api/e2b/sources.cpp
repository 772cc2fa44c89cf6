#include "api/e2b/sources.hpp"

namespace berth::api::e2b {

std::string own_tag(const std::string& tag) { return tag == "default" ? "latest" : tag; }
std::string shown_tag(const std::string& tag) { return tag == "latest" ? "default" : tag; }

TemplateRef read_reference(const std::string& text) {
    TemplateRef reference = TemplateRef::parse(text);
    reference.tag = own_tag(reference.tag);
    return reference;
}

Error no_template(const std::string& name) { return {Code::not_found, "template " + quote(name) + " not found"}; }

Task<std::optional<control::Template>> find_template(Call& call, std::string name, bool to_use) {
    if (to_use) co_await call.control().built_ins().ensure(call.caller(), name, [&] { return !call.client_gone(); });
    try {
        co_return co_await call.control().templates().get(call.caller(), std::move(name));
    } catch (const Error& error) {
        if (error.code() != Code::not_found) throw;
    }
    co_return std::nullopt;
}

Task<Release> release_of(Call& call, const control::Template& found, TemplateRef reference) {
    const auto has_tag = [&](const Release& release) { return std::ranges::count(release.tags, reference.tag) != 0; };
    if (const auto id = BuildId::try_parse(reference.tag); id && std::ranges::none_of(found.releases, has_tag)) {
        const Build build = co_await call.control().builds().get(call.caller(), *id);
        if (build.digest) reference = {reference.name, "", *build.digest};
    }
    co_return choose_release(reference, found.releases);
}

bool is_named(const Snapshot& snapshot, const std::string& name) {
    return snapshot.id.str() == name ||
           (snapshot.label && (*snapshot.label == name || *snapshot.label + ":default" == name));
}

Task<std::vector<Snapshot>> snapshots_named(Call& call, std::string name) {
    control::Sandboxes& sandboxes = call.control().sandboxes();
    std::vector<Snapshot> found;
    if (const std::optional<SnapshotId> id = SnapshotId::try_parse(name)) {
        found.push_back(co_await sandboxes.get_snapshot(call.caller(), *id));
        co_return found;
    }
    std::vector<std::string> labels{name};
    if (name.ends_with(":default")) labels.push_back(name.substr(0, name.rfind(':')));
    for (const std::string& label : labels) {
        store::PageRequest request{1000};
        do {
            store::Page<Snapshot> page =
                co_await sandboxes.list_snapshots(call.caller(), {.label = label, .only_ready = true}, request);
            std::ranges::move(page.items, std::back_inserter(found));
            request.after = page.next;
        } while (request.after);
    }
    std::ranges::sort(found, std::greater(), &Snapshot::created_at);
    co_return found;
}

}  // namespace berth::api::e2b
