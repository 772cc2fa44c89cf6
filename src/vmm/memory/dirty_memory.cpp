#include "vmm/memory/dirty_memory.hpp"

#include <xxhash.h>

#include <bit>

namespace berth::vmm {
namespace {

constexpr std::size_t max_waiting = 32 * mib;
constexpr std::size_t batch_pages = 128;

std::int64_t offset_of(std::uint64_t page) { return static_cast<std::int64_t>(page * page_size); }

/// Calls `visit(page, content)` for each page of `runs`, reading them in batches that fit the CPU's cache.
template <class Visit>
void for_each_page(const Mapping& mapping, const std::vector<PageRun>& runs, Visit visit) {
    std::string buffer(batch_pages * page_size, '\0');
    std::vector<PageRun> batch;
    std::vector<std::uint64_t> pages;
    const auto flush = [&] {
        mapping.read(batch, std::span(buffer).first(pages.size() * page_size));
        for (std::size_t i = 0; i < pages.size(); ++i) {
            visit(pages[i], std::string_view(buffer).substr(i * page_size, page_size));
        }
        batch.clear();
        pages.clear();
    };
    for (const PageRun& run : runs) {
        for (std::uint64_t page = run.first; page < run.first + run.count; ++page) {
            add_page(batch, page);
            pages.push_back(page);
            if (pages.size() == batch_pages) flush();
        }
    }
    if (!pages.empty()) flush();
}

}  // namespace

void PageWriter::add(std::int64_t offset, std::string_view page) {
    if (waiting_.size() >= max_waiting) flush();
    // Untouched capacity costs no memory, and saves copying as the buffer grows.
    waiting_.reserve(max_waiting);
    if (runs_.empty() || runs_.back().offset + static_cast<std::int64_t>(runs_.back().size) != offset) {
        runs_.push_back({offset, 0});
    }
    runs_.back().size += page.size();
    waiting_ += page;
}

std::int64_t PageWriter::flush() {
    std::string_view rest = waiting_;
    for (const Run& run : runs_) {
        write_at(file_, rest.substr(0, run.size), run.offset);
        rest.remove_prefix(run.size);
    }
    written_ += std::ssize(waiting_);
    waiting_.clear();
    runs_.clear();
    return written_;
}

void DirtyMemory::scan(PageWriter& writer, const Fd& userfaults) {
    const bool trusted = std::exchange(trusted_, false);
    const Mapping mapping = Mapping::find(pid_, file_size(writer.file()));
    const std::optional<std::vector<PageRun>> written = mapping.take_written_pages(userfaults);
    const std::vector<PageHash> before = std::exchange(hashes_, {});
    if (written && trusted) {
        return for_each_page(mapping, *written, [&](std::uint64_t page, std::string_view content) {
            writer.add(offset_of(page), content);
        });
    }

    auto known = before.begin();
    std::string baseline(page_size, '\0');
    for_each_page(mapping, mapping.private_pages(), [&](std::uint64_t page, std::string_view content) {
        // A guest that finds a collision spoils only its own snapshot.
        const auto hash = std::bit_cast<std::array<std::uint32_t, 4>>(XXH3_128bits(content.data(), content.size()));
        if (!written) hashes_.push_back({static_cast<std::uint32_t>(page), hash});
        if (trusted) {
            while (known != before.end() && known->page < page) ++known;
            if (known != before.end() && known->page == page && known->hash == hash) return;
        } else {
            read_at(writer.file(), baseline, offset_of(page));
            if (baseline == content) return;
        }
        writer.add(offset_of(page), content);
    });
}

}  // namespace berth::vmm
