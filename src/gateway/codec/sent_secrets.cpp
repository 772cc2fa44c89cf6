#include "gateway/codec/sent_secrets.hpp"

namespace berth::gateway {
namespace {

constexpr std::size_t max_hosts = 256;
constexpr std::size_t max_values = 128;

}  // namespace

void SentSecrets::add(const std::string& host, const std::vector<std::string>& values) {
    if (values.empty()) return;
    Entry& entry = hosts_.size() < max_hosts || hosts_.contains(host) ? hosts_[host] : other_hosts_;
    const auto known = [&](const std::string& value) { return std::ranges::count(entry.values, value) != 0; };
    if (std::ranges::all_of(values, known)) return;

    std::erase_if(entry.values, [&](const std::string& value) { return std::ranges::count(values, value) != 0; });
    entry.values.insert(entry.values.begin(), values.begin(), values.end());
    if (entry.values.size() > max_values) entry.values.resize(std::max(max_values, values.size()));
    // A new list, since responses under way keep the old one.
    const auto needles = std::make_shared<Needles>();
    for (const std::string& value : entry.values) add_needles(*needles, value);
    entry.needles = needles;
}

std::shared_ptr<const Needles> SentSecrets::needles_for(const std::string& host) const {
    const auto found = hosts_.find(host);
    return found == hosts_.end() ? other_hosts_.needles : found->second.needles;
}

}  // namespace berth::gateway
