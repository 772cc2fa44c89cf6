#include "channel/messages.hpp"

namespace berth::channel {

std::string Resume::to_words() const {
    return std::to_string(clock) + " " + entropy +
           (identity ? " " + identity->hostname + " " + identity->machine_id : "");
}

Resume Resume::from_words(std::string_view words) {
    const auto next = [&] {
        const std::string_view word = words.substr(0, words.find(' '));
        words.remove_prefix(std::min(words.size(), word.size() + 1));
        return word;
    };
    const std::optional<Timestamp> clock = parse_integer(next());
    if (!clock) throw Error(Code::internal, "a resume has no clock");
    Resume resume{*clock, std::string(next())};
    if (!words.empty()) resume.identity = Identity{std::string(next()), std::string(next())};
    return resume;
}

}  // namespace berth::channel
