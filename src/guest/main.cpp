// berth-guest: PID 1 of every sandbox.
#include <termios.h>
#include <unistd.h>

#include <cstdio>
#include <exception>

#include "guest/agent.hpp"
#include "guest/boot/boot.hpp"
#include "guest/boot/drives.hpp"

int main(int argc, char** argv) {
    if (argc > 1 && std::string_view(argv[0]) == "/proc/1/exe") berth::guest::run_modprobe(argv);
    if (::getpid() != 1) {
        std::ignore = std::fputs("berth-guest runs only as PID 1 of a sandbox\n", stderr);
        return 2;
    }
    try {
        berth::guest::Agent(berth::guest::boot()).run();
    } catch (const std::exception& error) {
        // The kernel panics when PID 1 exits, and the host reports the end of the console.
        std::ignore = std::fprintf(stderr, "berth-guest: %s\n", error.what());
        ::tcdrain(STDERR_FILENO);
    }
    return 1;
}
