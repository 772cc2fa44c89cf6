#include "network/nftables.hpp"

#include <linux/netlink.h>
#include <nftables/libnftables.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <mutex>

#include "base/error.hpp"
#include "base/fs/fd.hpp"
#include "base/process/own_thread.hpp"
#include "base/text.hpp"

namespace berth::network {
namespace {

std::string call_library(const std::string& commands) {
    // The library has global state, and ends the process if it cannot open this kind of socket.
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    Fd(check(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER), "reach nftables")).reset();

    const std::unique_ptr<nft_ctx, decltype(&nft_ctx_free)> context(nft_ctx_new(NFT_CTX_DEFAULT), nft_ctx_free);
    nft_ctx_buffer_output(context.get());
    nft_ctx_buffer_error(context.get());
    if (nft_run_cmd_from_buffer(context.get(), commands.c_str()) == 0) return nft_ctx_get_output_buffer(context.get());
    const std::vector<std::string> lines = split(nft_ctx_get_error_buffer(context.get()), '\n');
    throw Error(Code::internal, "nftables: " + lines[0] + (lines.size() > 1 ? ", in " + quote(trim(lines[1])) : ""));
}

}  // namespace

std::string run_nftables(const std::string& commands) {
    return on_own_thread([&] {
        // The library uses select(), and aborts if its socket's number is 1024 or more. So it gets an empty table.
        check(::close_range(3, ~0U, CLOSE_RANGE_UNSHARE), "make a table of descriptors");
        return call_library(commands);
    });
}

}  // namespace berth::network
