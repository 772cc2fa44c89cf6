#include "world/object_store.hpp"

namespace berth::sim {

std::vector<std::string> ModelSnapshot::chunks(const TenantPrefix& prefix) const {
    std::vector<std::string> names{prefix.folder + "disk " + std::to_string(contents.disk)};
    if (type == SnapshotType::full) names.push_back(prefix.folder + "memory " + std::to_string(contents.memory));
    return names;
}

class ObjectStore::Catalog final : public storage::SnapshotCatalog {
public:
    Catalog(ObjectStore& store, Process& process) : store_(store), process_(process) {}

    std::vector<SnapshotId> list(const TenantPrefix& prefix) override {
        store_.require_reach(process_);
        std::vector<SnapshotId> ids;
        for (const auto& [id, index] : store_.indexes) {
            if (index.prefix.folder == prefix.folder) ids.push_back(id);
        }
        return ids;
    }

    bool collect(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted) override {
        Survey found = survey(prefix, unwanted, {});
        const std::size_t spared = std::erase_if(
            found.garbage, [&](const std::string& chunk) { return store_.being_uploaded.contains(chunk); });
        return remove_garbage(prefix, std::move(found), never) && spared == 0;
    }

    Survey survey(const TenantPrefix& prefix, const std::vector<SnapshotId>& unwanted,
                  std::set<SnapshotId> settled) override {
        store_.require_reach(process_);
        for (const SnapshotId& id : unwanted) store_.indexes.erase(id);
        store_.changed = true;
        Survey found{store_.chunks, std::move(settled)};
        std::erase_if(found.garbage, [&](const std::string& chunk) { return !chunk.starts_with(prefix.folder); });
        spare_indexed(found.garbage, {});
        return found;
    }

    bool remove_garbage(const TenantPrefix& /*prefix*/, Survey survey, Deadline deadline) override {
        store_.require_reach(process_);
        if (process_.clock().has_passed(deadline)) return false;
        spare_indexed(survey.garbage, survey.settled);
        for (const std::string& chunk : survey.garbage) store_.chunks.erase(chunk);
        store_.changed = true;
        return true;
    }

    storage::Bucket& bucket() override { throw Error(Code::failed_precondition, "the model store has only snapshots"); }

private:
    void spare_indexed(std::set<std::string>& garbage, const std::set<SnapshotId>& passed_over) const {
        for (const auto& [id, index] : store_.indexes) {
            if (passed_over.contains(id)) continue;
            for (const std::string& chunk : index.snapshot.chunks(index.prefix)) garbage.erase(chunk);
        }
    }

    ObjectStore& store_;
    Process& process_;
};

std::shared_ptr<storage::SnapshotCatalog> ObjectStore::connect(Process& process) {
    return std::make_shared<Catalog>(*this, process);
}

void ObjectStore::require_reach(const Process& process) const {
    if (!process.alive || out_until > world_.elapsed()) throw storage::store_failed("it is away");
}

bool ObjectStore::has_whole(const SnapshotId& id) const {
    const auto found = indexes.find(id);
    return found != indexes.end() &&
           std::ranges::all_of(found->second.snapshot.chunks(found->second.prefix),
                               [&](const std::string& chunk) { return chunks.contains(chunk); });
}

}  // namespace berth::sim
