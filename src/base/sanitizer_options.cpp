// For programs that are built with AddressSanitizer. A gateway has no environment through which to set this.

/// It would hold on to 256 MiB of freed memory, and the tests bound what the server and the gateway take.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "quarantine_size_mb=4:malloc_context_size=8"; }
