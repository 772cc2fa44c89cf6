#include "storage/objects/chunks.hpp"

namespace berth::storage {
namespace {

/// In folders by their first byte, for a store that is a directory.
std::string name_of_chunk(const std::string& id) { return to_hex(id.substr(0, 1)) + "/" + to_hex(id); }

std::optional<std::string> id_in_name(const std::string& name) {
    if (name.size() != 3 + (2 * chunk_id_size) || !is_lower_hex(name.substr(3))) return std::nullopt;
    std::string id;
    for (std::size_t at = 3; at < name.size(); at += 2)
        id += static_cast<char>(std::stoi(name.substr(at, 2), nullptr, 16));
    return name_of_chunk(id) == name ? std::optional(id) : std::nullopt;
}

}  // namespace

std::set<std::string> Chunks::list() {
    std::set<std::string> ids;
    for (const std::string& name : bucket_.list(folder_)) {
        if (std::optional<std::string> id = id_in_name(name)) ids.insert(std::move(*id));
    }
    return ids;
}

/// By one sample, which is enough to notice a store that has been emptied.
bool Chunks::seems_as_known() {
    std::unique_lock lock(mutex_);
    const auto sample = std::ranges::find_if(entries_, [](const auto& entry) { return entry.second.present; });
    if (sample == entries_.end()) return false;
    const std::string name = folder_ + name_of_chunk(sample->first);
    lock.unlock();
    return bucket_.get(name).has_value();
}

ScopeExit Chunks::begin_upload(std::int64_t foreign_sweeps) {
    if (foreign_sweeps != foreign_sweeps_ || !seems_as_known()) {
        const std::scoped_lock turn(listing_);
        const std::set<std::string> found = list();
        const std::scoped_lock lock(mutex_);
        for (auto& [id, entry] : entries_) entry.present = false;
        for (const std::string& id : found) entries_[id].present = !entries_[id].damaged;
        foreign_sweeps_ = foreign_sweeps;
        // A sweep needs to know of a chunk that came after this list, even once its upload has ended.
        if (uploads_.empty() && !sweeping_)
            std::erase_if(entries_, [](const auto& entry) { return !entry.second.present && !entry.second.damaged; });
    }
    const std::scoped_lock lock(mutex_);
    uploads_.insert(++clock_);
    return ScopeExit([this, began = clock_] {
        const std::scoped_lock again(mutex_);
        uploads_.erase(began);
    });
}

std::string Chunks::store(std::string_view content) {
    std::string id = codec_.id_of(content);
    {
        std::unique_lock lock(mutex_);
        removed_.wait(lock, [&] { return !entries_[id].being_removed; });
        entries_[id].touched = clock_;
        if (entries_[id].present) return id;
    }
    const std::string name = folder_ + name_of_chunk(id);
    bucket_.put(name, codec_.pack(name, content));
    const std::scoped_lock lock(mutex_);
    entries_[id].present = true;
    entries_[id].damaged = false;
    return id;
}

std::string Chunks::load(const std::string& id, std::size_t size) {
    const std::string name = folder_ + name_of_chunk(id);
    const std::optional<std::string> object = bucket_.get(name);
    // The next upload that has this content then mends it.
    ScopeExit distrust([&] {
        const std::scoped_lock lock(mutex_);
        entries_[id].present = false;
        entries_[id].damaged = true;
    });
    std::string content = codec_.unpack(name, object, size);
    distrust.dismiss();
    return content;
}

bool Chunks::remove_unless_touched(const std::string& id, std::uint64_t since) {
    {
        const std::scoped_lock lock(mutex_);
        if (entries_[id].touched >= since) return false;
        entries_[id] = {.being_removed = true};
    }
    const ScopeExit done([&] {
        const std::scoped_lock lock(mutex_);
        entries_.erase(id);
        removed_.notify_all();
    });
    remove(id);
    return true;
}

void Chunks::remove(const std::string& id) { bucket_.remove(folder_ + name_of_chunk(id)); }

bool Chunks::sweep(const std::function<std::set<std::string>()>& in_use) {
    sweeping_ = true;
    const ScopeExit done([this] { sweeping_ = false; });
    std::uint64_t since = 0;
    {
        const std::scoped_lock lock(mutex_);
        since = uploads_.empty() ? ++clock_ : *uploads_.begin();
    }
    const std::set<std::string> wanted = in_use();
    const std::scoped_lock turn(listing_);
    const std::set<std::string> found = list();
    bool complete = true;
    for (const std::string& id : found) {
        if (!wanted.contains(id) && !remove_unless_touched(id, since)) complete = false;
    }
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_,
                  [&](const auto& entry) { return entry.second.touched < since && !found.contains(entry.first); });
    return complete;
}

}  // namespace berth::storage
