// Why something failed, where code or a client acts on that. Each name is part of the API, so none is ever renamed.
#pragma once

#include <cstdint>
#include <string_view>

// clang-format off
#define BERTH_REASONS(X) \
    /* The state of a resource. */ \
    X(invalid_state) X(sandbox_not_running) X(not_ready) \
    X(volume_in_use) X(revision_mismatch) X(session_ended) \
    X(session_already_attached) X(template_has_no_release) X(template_release_not_found) \
    X(secret_not_found) \
    /* Access. */ \
    X(role_too_weak) X(secret_not_yours) X(request_rate) \
    X(revoked) \
    /* Capacity. */ \
    X(memory_full) X(disk_full) X(no_worker) X(node_cordoned) \
    X(node_full) \
    /* The cluster, and what it depends on. */ \
    X(node_unreachable) X(node_lost) X(stale_epoch) \
    X(database_unavailable) X(object_store_unavailable) X(backend_restart) \
    /* Stored data. */ \
    X(snapshot_damaged) X(snapshot_incompatible) X(object_damaged) \
    /* A guest and its VMM. */ \
    X(channel_lost) X(refused) X(command_not_found) \
    X(command_not_executable) X(path_not_found) X(path_exists) \
    X(no_space) X(port_closed) X(stdin_closed) \
    X(unknown_user) \
    /* The frames of an attachment. */ \
    X(attach_deadline_exceeded) X(attach_frame_invalid) X(binary_client_frames_not_supported) \
    X(process_not_started) X(resize_not_supported) X(invalid_resize) \
    /* The command line. */ \
    X(unreachable) X(output_closed)
// clang-format on

namespace berth {

#define BERTH_ENUMERATOR(name) name,
enum class Reason : std::uint8_t { none, BERTH_REASONS(BERTH_ENUMERATOR) };
#undef BERTH_ENUMERATOR

/// Its word on the wire, which is empty for `none`.
std::string_view spell(Reason reason);

/// `none` for a word that this version does not know.
Reason reason_spelt(std::string_view word);

}  // namespace berth
