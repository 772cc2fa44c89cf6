#include "worker/templates/trust_archive.hpp"

#include "base/crypto/certificates.hpp"
#include "base/crypto/crypto.hpp"
#include "base/process/subprocess.hpp"

namespace berth::worker {
namespace {

constexpr const char* pack = R"(set -e; cd "$1"
certutil -N -d sql:trust --empty-password
certutil -A -d sql:trust -n Berth -t C,, -i trust/berth.crt
find trust | cpio --quiet -o -H newc -R 0:0 -O archive)";

}  // namespace

std::string trust_archive(const Path& pool, const std::string& root_certificate) {
    const Path directory = pool / "trust";
    const Path archive = directory / (sha256_hex(root_certificate).substr(0, 16) + ".cpio");
    if (!std::filesystem::exists(archive)) {
        std::filesystem::remove_all(directory);
        std::filesystem::create_directories(directory / "trust");
        write_file(directory / "trust/berth.crt", root_certificate);
        write_file(directory / "trust/hashed-name", openssl::hashed_name(openssl::read_certificate(root_certificate)));
        run_program({"sh", "-c", pack, "sh", directory}, after(60s));
        replace_file(archive, read_file(directory / "archive"));
    }
    return read_file(archive);
}

}  // namespace berth::worker
