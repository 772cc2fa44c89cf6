#include "server/data_dir.hpp"

#include <thread>

namespace berth::server {

void DataDir::create() const {
    if (::geteuid() != 0) {
        throw Error(Code::forbidden,
                    "the local server needs root: use sudo, or set BERTH_URL and BERTH_TOKEN to use a running one");
    }
    if (std::filesystem::create_directories(root)) {
        std::filesystem::permissions(root, std::filesystem::perms::owner_all);
        sync_path(root.parent_path());
    }
}

Fd DataDir::claim() const {
    // A server that was killed a moment ago may still be letting go.
    for (const Deadline deadline = after(5s); Clock::now() < deadline; std::this_thread::sleep_for(20ms)) {
        Fd claimed = open_file(lock(), O_RDWR | O_CREAT);
        flock whole{.l_type = F_WRLCK};
        if (::fcntl(claimed.get(), F_OFD_SETLK, &whole) != 0) continue;
        publish(claimed, {::getpid(), ""});
        return claimed;
    }
    throw Error(Code::conflict, "another server, with pid " +
                                    std::to_string(running_server().value_or(ServerRecord()).pid) + ", uses " +
                                    root.string());
}

void DataDir::publish(const Fd& claim, const ServerRecord& record) {
    // Always the same size and in place, so that it works on a full disk too.
    std::string text = encode(record);
    text.resize(512, ' ');
    write_at(claim, text, 0);
}

std::optional<ServerRecord> DataDir::running_server() const {
    const Fd file(::open(lock().c_str(), O_RDONLY | O_CLOEXEC));
    flock whole{.l_type = F_RDLCK};
    if (!file || ::fcntl(file.get(), F_OFD_GETLK, &whole) != 0 || whole.l_type == F_UNLCK) return std::nullopt;
    try {
        return decode<ServerRecord>(read_all(file, 4 * kib));
    } catch (const Error&) {
        return ServerRecord();
    }
}

}  // namespace berth::server
