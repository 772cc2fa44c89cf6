#include "vmm/memory/guest_memory.hpp"

#include <charconv>
#include <set>

namespace berth::vmm {
namespace {

/// Private and writable.
struct Area {
    std::uint64_t start = 0;
    std::uint64_t end = 0;
    std::optional<std::int64_t> file_offset;

    std::int64_t size() const { return static_cast<std::int64_t>(end - start); }
};

std::uint64_t from_hex_number(std::string_view digits) {
    std::uint64_t number = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), number, 16);
    return number;
}

/// Empty if a guest has cut its memory into more pieces than Linux ever would.
std::string read_maps(pid_t pid) {
    const Fd file = open_file("/proc/" + std::to_string(pid) + "/maps", O_RDONLY);
    try {
        return read_all(file, 16 * mib);
    } catch (const Error&) {
        return "";
    }
}

/// Those that are anonymous, or of a memory file.
std::vector<Area> areas_of(pid_t pid) {
    constexpr std::string_view access = " rw-p ";
    std::vector<Area> areas;
    for (const std::string& text : split(read_maps(pid), '\n')) {
        const std::string_view line = text;
        const std::size_t mark = line.find(access);
        if (mark != line.find(' ') || line.empty()) continue;
        Area area{from_hex_number(line), from_hex_number(line.substr(line.find('-') + 1))};
        if (const std::size_t name = line.rfind('/'); name != std::string_view::npos) {
            if (!line.substr(name).contains("memory")) continue;
            area.file_offset = from_hex_number(line.substr(mark + access.size()));
        }
        areas.push_back(area);
    }
    return areas;
}

/// Notes what is anonymous. False unless the areas cover the mapping, each from its own place in the file.
bool is_tiled(Mapping& mapping, const std::vector<Area>& areas) {
    std::int64_t offset = mapping.extent.offset;
    for (const Area& area : areas) {
        const std::uint64_t next = mapping.address_of(offset);
        if (offset == mapping.extent.end() || area.end <= next) continue;
        if (area.start > next || (area.file_offset && (area.start != next || *area.file_offset != offset)))
            return false;
        const std::int64_t size = std::min(static_cast<std::int64_t>(area.end - next), mapping.extent.end() - offset);
        if (!area.file_offset) append(mapping.anonymous, {offset, size});
        offset += size;
    }
    return offset == mapping.extent.end();
}

bool has_root_pointer(const Mapping& mapping) {
    constexpr std::string_view signature = "RSD PTR ";
    std::string found(signature.size(), '\0');
    mapping.read(std::array{Extent{0xe0000, signature.size()}}, found);
    return found == signature;
}

}  // namespace

std::vector<Mapping> find_mapped_memory(pid_t pid, const std::vector<Extent>& regions) {
    const std::vector<Area> areas = areas_of(pid);
    std::vector<Mapping> mappings;
    for (const Extent& region : regions) {
        const auto piece = std::ranges::find_if(areas, [&](const Area& area) {
            return area.file_offset && *area.file_offset >= region.offset && *area.file_offset < region.end();
        });
        if (piece == areas.end()) return {};
        mappings.push_back({pid, piece->start - (piece->file_offset.value_or(0) - region.offset), region});
        if (!is_tiled(mappings.back(), areas)) return {};
    }
    return mappings;
}

std::vector<Mapping> find_anonymous_memory(pid_t pid, const std::vector<Extent>& regions) {
    const Extent low = regions.front();
    const Extent high = regions.size() == 2 ? regions.back() : Extent{low.end(), 0};
    // The second has no mark, and is known by its size. That must be more than any of the VMM's heaps and stacks has.
    if (regions.size() > 2 || (high.size != 0 && high.size <= 64 * mib)) return {};
    std::vector<Mapping> lows;
    std::vector<Mapping> highs;
    for (const Area& area : areas_of(pid)) {
        // The kernel joins neighbours: a heap may follow the first region, and the second may come before it.
        const std::size_t known = lows.size();
        for (const std::int64_t before : std::set<std::int64_t>{0, high.size}) {
            const Mapping candidate{pid, area.start + before, low, {low}};
            if (area.size() < before + low.size || !has_root_pointer(candidate)) continue;
            lows.push_back(candidate);
            if (before != 0) highs.push_back({pid, area.start, high, {high}});
        }
        if (lows.size() == known && area.size() == high.size) highs.push_back({pid, area.start, high, {high}});
    }
    if (lows.size() != 1 || highs.size() != regions.size() - 1) return {};
    lows.insert(lows.end(), highs.begin(), highs.end());
    return lows;
}

}  // namespace berth::vmm
