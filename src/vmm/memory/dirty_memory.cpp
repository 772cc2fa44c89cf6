#include "vmm/memory/dirty_memory.hpp"

#include <xxhash.h>

#include <bit>

namespace berth::vmm {
namespace {

/// It fits the CPU's cache.
constexpr std::int64_t batch_size = 128 * page_size;

/// A pass that has copied more than this has taken so long that another is worth it.
constexpr std::int64_t long_pass = 32 * mib;
constexpr int max_passes = 3;

/// Calls `visit(offset, content)` for each private page.
template <class Visit>
void for_each_page(const Mapping& mapping, Visit visit) {
    std::string buffer(batch_size, '\0');
    std::vector<Extent> batch;
    std::vector<std::int64_t> offsets;
    const auto flush = [&] {
        mapping.read(batch, std::span(buffer).first(offsets.size() * page_size));
        for (std::size_t i = 0; i < offsets.size(); ++i)
            visit(offsets[i], std::string_view(buffer).substr(i * page_size, page_size));
        batch.clear();
        offsets.clear();
    };
    for (const Extent& run : mapping.private_pages(mapping.extent)) {
        for (std::int64_t offset = run.offset; offset < run.end(); offset += page_size) {
            append(batch, {offset, page_size});
            offsets.push_back(offset);
            if (offsets.size() == batch_size / page_size) flush();
        }
    }
    if (!offsets.empty()) flush();
}

void add_if_changed(storage::MemoryWriter& writer, std::int64_t offset, std::string_view content) {
    std::array<char, page_size> before;
    writer.read_baseline(before, offset);
    if (!std::ranges::equal(before, content)) writer.add(offset, content);
}

bool track_writes(const std::vector<Mapping>& memory, const Fd& userfaults) {
    return std::ranges::all_of(memory, [&](const Mapping& mapping) { return mapping.track_writes(userfaults); });
}

}  // namespace

/// Each page is protected before it is read, so a write that tears the copy marks it for the next pass.
void DirtyMemory::copy_tracked(const std::vector<Mapping>& memory, bool stands_still, storage::MemoryWriter& writer) {
    const bool in_step = std::exchange(in_step_, false);
    hashes_.clear();
    for (const Mapping& mapping : memory) {
        const std::vector<Extent> written = mapping.take_written_pages(stands_still);
        if (!in_step) {
            for_each_page(mapping, std::bind_front(add_if_changed, std::ref(writer)));
            continue;
        }
        for (Extent run : written) {
            while (run.size > 0) {
                const std::span<char> place = writer.add(run);
                mapping.read(std::array{Extent{run.offset, std::ssize(place)}}, place);
                run = {run.offset + std::ssize(place), run.size - std::ssize(place)};
            }
        }
    }
    in_step_ = true;
}

void DirtyMemory::copy_by_hashes(const std::vector<Mapping>& memory, storage::MemoryWriter& writer) {
    const std::vector<PageHash> before = std::exchange(hashes_, {});
    auto known = before.begin();
    for (const Mapping& mapping : memory) {
        for_each_page(mapping, [&](std::int64_t offset, std::string_view content) {
            // A guest that finds a collision spoils only its own snapshot.
            const PageHash now{static_cast<std::uint32_t>(offset / page_size),
                               std::bit_cast<decltype(now.hash)>(XXH3_128bits(content.data(), content.size()))};
            hashes_.push_back(now);
            if (!in_step_) return add_if_changed(writer, offset, content);
            while (known != before.end() && known->page < now.page) ++known;
            if (known == before.end() || known->page != now.page || known->hash != now.hash)
                writer.add(offset, content);
        });
    }
}

void DirtyMemory::copy_ahead(const std::vector<Mapping>& memory, const Fd& userfaults, storage::MemoryWriter& writer) {
    if (!track_writes(memory, userfaults)) return;
    for (int pass = 0; pass < max_passes; ++pass) {
        const std::int64_t before = writer.bytes_added();
        copy_tracked(memory, false, writer);
        if (writer.bytes_added() - before <= long_pass) break;
    }
    // Or the pause would have to wait for it.
    if (writer.has_flushed()) writer.flush();
}

void DirtyMemory::finish(const std::vector<Mapping>& memory, const Fd& userfaults, storage::MemoryWriter& writer) {
    track_writes(memory, userfaults) ? copy_tracked(memory, true, writer) : copy_by_hashes(memory, writer);
    for (const Mapping& mapping : memory) {
        for (const Extent& freed : mapping.freed_pages()) writer.add_hole(freed);
    }
}

}  // namespace berth::vmm
