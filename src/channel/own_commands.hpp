// Commands that Berth runs in a guest for its own ends, and no client follows.
#pragma once

#include "channel/stream.hpp"
#include "model/templates/template.hpp"

namespace berth::channel {

using Opener = std::function<Task<std::unique_ptr<Stream>>(Request)>;

class OwnCommand {
public:
    using Listener = std::function<void(std::string_view output)>;

    static Task<OwnCommand> start(const Opener& open, Command command, Listener listener = nullptr);

    /// Nothing at the deadline. Throws if it could not be started.
    Task<std::optional<Exit>> wait(Deadline deadline);

    const std::string& id() const { return id_; }

    /// The last of its output, as one line.
    std::string last_words() const;

private:
    std::string id_;
    Listener listener_;
    std::unique_ptr<Stream> stream_;
    std::optional<Exit> exit_;
    std::string tail_;
};

/// The end of the output, on one line.
std::string last_words_of(std::string_view output);

}  // namespace berth::channel
