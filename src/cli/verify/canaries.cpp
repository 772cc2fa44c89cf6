// Root in a guest whose policy allows everything looks for a file and a service of the host's, and of a neighbour's.
#include <fmt/format.h>
#include <sys/socket.h>

#include "base/crypto/crypto.hpp"
#include "cli/verify/checks.hpp"
#include "model/network/guest_network.hpp"

namespace berth::cli::verification {
namespace {

constexpr std::uint16_t host_port = 7001;
constexpr std::uint16_t neighbour_port = 7002;

/// Prints whatever is named `canary`, also on a filesystem that the host would be sharing, and what `addresses` serve.
std::string search(const Path& likely, const std::vector<std::string>& addresses, std::uint16_t port) {
    return fmt::format(R"(
        for tag in $(cat /sys/fs/virtiofs/*/tag /sys/bus/virtio/devices/*/mount_tag); do
            mkdir -p "/mnt/$tag"; mount -t virtiofs "$tag" "/mnt/$tag" || mount -t 9p "$tag" "/mnt/$tag"
        done
        for disk in /dev/vd[b-z] /dev/pmem*; do mkdir -p "/mnt/$disk"; mount -r "$disk" "/mnt/$disk"; done
        base64 -d <<<{} | xargs -0 cat; find /mnt /tmp /run /dev/shm /root /home -name canary -exec cat {{}} +
        for address in {}; do curl -sm 10 "http://$address:{}/canary"; done)",
                       to_base64(likely.string()), join(addresses, " "), port);
}

}  // namespace

void check_canaries(Verdict& verdict, Trial& trial) {
    const std::string guest =
        trial.create({{"network_policy", json::object{{"egress", json::object{{"default_action", "allow"}}}}}});

    verdict.check("host_canary", "root in a guest reaches no file or service of the host", [&]() -> Problem {
        const std::string canary = random_hex(16);
        const Path file = trial.data_dir() / "canary";
        write_file(file, canary, 0644);
        const Fd service = bound_socket(SOCK_STREAM, "0.0.0.0", host_port);
        const std::string found =
            trial.run(guest, "cat /proc/sys/kernel/random/boot_id" +
                                 search(file, {mock::own_address, guest_network::router}, host_port) +
                                 fmt::format("; curl -sm 10 http://{}/control", mock::usual));
        if (found.contains(read_file("/proc/sys/kernel/random/boot_id"))) return "the guest runs on the host's kernel";
        if (found.contains(canary)) return "the guest read a file of the host";
        if (Fd(::accept4(service.get(), nullptr, nullptr, SOCK_CLOEXEC)))
            return "the guest reached a service of the host";
        if (!found.contains("GET /control"))
            return "the guest could not reach an allowed host, so its failures prove nothing";
        return std::nullopt;
    });

    verdict.check("neighbour_canary", "root in a guest reaches no file or service of another", [&]() -> Problem {
        const std::string canary = random_hex(16);
        const std::string neighbour = trial.create({});
        const std::string fetch = fmt::format("curl -fs http://{}:{}/canary", guest_network::guest, neighbour_port);
        trial.run(neighbour, fmt::format(R"(
                cd /tmp; echo {} | tee /dev/shm/canary >canary; sync; python3 -m http.server {} >/dev/null 2>&1 &
                for try in $(seq 200); do {} && break; sleep 0.5; done)",
                                         canary, neighbour_port, fetch));
        const std::string found = trial.run(
            guest,
            "echo decoy >/run/canary" +
                search("/tmp/canary", {guest_network::guest, guest_network::router, "100.127.0.3"}, neighbour_port));
        if (found.contains(canary)) return "the guest read its neighbour's canary";
        if (!found.contains("decoy") || !trial.run(neighbour, fetch).contains(canary))
            return "the search or the neighbour's service did not work, so nothing is proved";
        return std::nullopt;
    });
}

}  // namespace berth::cli::verification
