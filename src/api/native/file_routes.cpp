// The operations on a guest's files that take JSON.
#include "api/core/call.hpp"
#include "api/core/listing.hpp"
#include "api/native/format/requests.hpp"
#include "api/native/format/views.hpp"

namespace berth::api {
namespace {

using channel::FileCall;
using Guest = channel::Call;

constexpr std::size_t max_json_file = 16 * mib;
constexpr std::size_t max_listing_bytes = 16 * mib;

Task<channel::Conduit> open_guest(Call& call, Guest which, FileCall arguments) {
    arguments.user = call.body()["user"].optional_text();
    return call.control().guests().open_files(call.caller(), call.sandbox(), which, std::move(arguments));
}

Task<json::value> ask_guest(Call& call, Guest which, FileCall arguments) {
    channel::Conduit conduit = co_await open_guest(call, which, std::move(arguments));
    co_return channel::result_of(co_await conduit.next(10min));
}

/// Any file's time can be set to any number.
json::value guest_time(std::optional<Timestamp> time) {
    constexpr Timestamp year_9999 = 253'370'764'800'000'000;
    return time_json(time && *time >= 0 && *time < year_9999 ? time : std::nullopt);
}

json::object entry_json(const FileEntry& entry) {
    json::object body{{"file_type", name_of(entry.type)},
                      {"size_bytes", entry.size},
                      {"mode", entry.mode},
                      {"modified_at", guest_time(entry.modified_at)},
                      {"owner_uid", entry.uid},
                      {"owner_gid", entry.gid},
                      {"symlink_target", nullptr},
                      {"link_count", entry.links}};
    set_path(body, "path", entry.path.value);
    set_path(body, "name", entry.path.value == "/" ? "/" : Path(entry.path.value).filename().native());
    if (entry.target) set_path(body, "symlink_target", entry.target->value);
    return body;
}

json::object change_json(const ChangedFile& file) {
    json::object body{{"last_modified_at", guest_time(file.at)}, {"kinds", to_json(file.kinds)}};
    set_path(body, "path", file.path.value);
    set_path(body, "root", file.root.value);
    return body;
}

json::object monitor_json(const channel::MonitorState& state) {
    return {{"monitoring_enabled", state.observed_since.has_value()},
            {"observed_since", guest_time(state.observed_since)}};
}

Task<> once(Call& call, bool replay, Task<json::value> work) {
    co_await call.reply(
        co_await call.control().replays().run(call.caller(), call.idempotency(), replay, std::move(work)));
}

Task<json::value> change(Call& call, Guest which, FileCall arguments) {
    co_await ask_guest(call, which, std::move(arguments));
    co_return json::object{{"ok", true}};
}

Task<> stat_file(Call& call) {
    const json::value entry = co_await ask_guest(call, Guest::stat, {.path = read_path(call.body(), "path")});
    co_await call.reply(json::object{{"entry", entry_json(channel::from_guest<FileEntry>(entry))}});
}

Task<> list_files(Call& call) {
    const Field body = call.body();
    FileCall arguments{.path = read_path(body, "path"), .depth = body["depth"].optional_integer().value_or(1)};
    if (!body["limit"] && !body["cursor"])
        co_return co_await reply_listing(call, co_await open_guest(call, Guest::list, arguments), entry_json,
                                         "entries");

    const std::optional<std::string> last = from_base64url(body["cursor"].optional_text().value_or(""));
    if (!last) throw body["cursor"].invalid("is not one that this list gave out");
    arguments.after = {*last};
    const std::size_t limit = body["limit"].optional_integer().value_or(1000);
    channel::Conduit listing = co_await open_guest(call, Guest::list, arguments);
    json::array entries;
    json::value cursor;
    std::size_t bytes = 0;
    const Deadline deadline = after(10min);
    for (Path newest = *last; const std::optional<FileEntry> entry = co_await next_entry(listing);) {
        if (Clock::now() > deadline) throw Error(Code::request_timeout, "the listing has taken too long");
        // The agent of a sandbox from an earlier version starts at the beginning.
        if (Path(entry->path.value) <= newest) continue;
        if (entries.size() == limit || bytes > max_listing_bytes) {
            cursor = to_base64url(newest.native());
            break;
        }
        newest = entry->path.value;
        bytes += to_text(entries.emplace_back(entry_json(*entry))).size();
    }
    co_await call.reply(json::object{{"entries", std::move(entries)}, {"next_cursor", std::move(cursor)}});
}

struct Writing {
    FileCall arguments;
    Bytes data;
};

std::optional<std::uint32_t> read_mode(const Field& field) {
    if (!field || !field.raw().is_string()) return field.optional_integer();
    const std::optional<std::uint32_t> mode = parse_mode(field.text());
    if (!mode) throw field.invalid("must be octal, such as \"755\"");
    return mode;
}

Writing read_writing(const Field& field, bool parents, std::size_t most) {
    return {{.path = read_path(field, "path"),
             .parents = parents,
             .append = field["append"].boolean_or(false),
             .mode = read_mode(field["mode"])},
            read_bytes(field["data_base64"], most)};
}

Task<json::value> write_each(Call& call, std::vector<Writing> files, json::object result) {
    for (const Writing& file : files) {
        channel::Conduit conduit = co_await open_guest(call, Guest::write, file.arguments);
        co_await conduit.write(file.data.value);
        co_await conduit.finish();
    }
    co_return result;
}

Task<> write_one(Call& call) {
    std::vector<Writing> files;
    const std::size_t size =
        files.emplace_back(read_writing(call.body(), call.body()["parents"].boolean_or(false), max_json_file))
            .data.value.size();
    return once(call, true, write_each(call, std::move(files), {{"bytes_written", size}}));
}

Task<> write_batch(Call& call) {
    const Field entries = call.body()["entries"];
    const bool parents = call.body()["parents"].boolean_or(false);
    if (!entries) throw entries.wrong_type("an array");
    std::vector<Writing> files;
    std::size_t total = 0;
    for (const Field& entry : entries.items()) {
        total += files.emplace_back(read_writing(entry, parents, 3 * mib)).data.value.size();
        if (parents && files.back().arguments.append) throw entry["append"].invalid("cannot be combined with parents");
    }
    if (total > 3 * mib) throw entries.invalid("hold more than 3 MiB in all");
    const std::size_t count = files.size();
    return once(call, true, write_each(call, std::move(files), {{"files_written", count}}));
}

Task<> make_directory(Call& call) {
    return once(call, false,
                change(call, Guest::make_directory,
                       {.path = read_path(call.body(), "path"), .parents = call.body()["parents"].boolean_or(true)}));
}

Task<> remove_file(Call& call) {
    return once(
        call, false,
        change(call, Guest::remove,
               {.path = read_path(call.body(), "path"), .recursive = call.body()["recursive"].boolean_or(false)}));
}

Task<> rename_file(Call& call) {
    return once(call, true,
                change(call, Guest::rename,
                       {.path = read_path(call.body(), "old_path"), .new_path = read_path(call.body(), "new_path")}));
}

Task<json::value> set_monitor(Call& call, Guest which, FileCall arguments) {
    co_return monitor_json(
        channel::from_guest<channel::MonitorState>(co_await ask_guest(call, which, std::move(arguments))));
}

Task<> enable_changes(Call& call) {
    const Field body = call.body();
    FileCall arguments{.recursive = true};
    for (const Field& root : body["roots"].items()) arguments.paths.push_back(checked_path(root.text(), root.path()));
    if (body["use_default_excludes"].boolean_or(true))
        arguments.exclude = {".git", "node_modules", "__pycache__", ".venv", ".cache", "*.pyc", "*.swp"};
    for (const Field& glob : body["include_globs"].items()) arguments.include.push_back(glob.text());
    for (const Field& glob : body["exclude_globs"].items()) arguments.exclude.push_back(glob.text());
    return once(call, false, set_monitor(call, Guest::monitor, std::move(arguments)));
}

Task<> disable_changes(Call& call) { return once(call, false, set_monitor(call, Guest::stop_monitor, {})); }

FileCall read_period(const Field& body) {
    const std::array choices{body["window_seconds"], body["since"], body["cursor"]};
    if (std::ranges::count_if(choices, [](const Field& field) { return static_cast<bool>(field); }) > 1)
        throw Error(Code::invalid_request, "give at most one of window_seconds, since and cursor");
    const auto& [window, since, cursor] = choices;
    FileCall arguments;
    if (window) arguments.since = now() - std::chrono::seconds(window.integer());
    if (since) arguments.since = parse_rfc3339(since.text()).value_or(-1);
    if (cursor) arguments.cursor = parse_integer(cursor.text()).value_or(-1);
    if (since && arguments.since < 0) throw since.invalid("must be an RFC 3339 time");
    if (arguments.cursor < 0) throw cursor.invalid("is not one that this route gave out");
    return arguments;
}

Task<> list_modified(Call& call) {
    channel::Conduit conduit = co_await open_guest(call, Guest::changes, read_period(call.body()));
    json::array files;
    channel::Frame frame;
    for (std::size_t bytes = 0; (frame = co_await conduit.next()).type == channel::FrameType::event;) {
        bytes += frame.payload.size();
        if (files.size() == channel::max_changes || bytes > max_listing_bytes)
            throw Error(Code::invalid_request, "there are too many entries");
        files.push_back(change_json(channel::from_guest<ChangedFile>(channel::parse_from_guest(frame.payload))));
    }
    const auto state = channel::from_guest<channel::MonitorState>(channel::result_of(frame));
    json::object body = monitor_json(state);
    body["files"] = std::move(files);
    body.insert({{"retained_since", guest_time(state.retained_since)},
                 {"cursor", state.observed_since ? json::value(std::to_string(state.cursor)) : json::value()},
                 {"overflowed", state.overflowed}});
    co_await call.reply(std::move(body));
}

}  // namespace

void add_file_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface api = Surface::management;
    const std::string files = "/sandboxes/{sandbox_id}/files:";
    routes.insert(routes.end(),
                  {
                      {api, "POST", files + "stat", "statFile", "Describe a file, or a link itself", 0, "FileRequest",
                       200, "FileStat", stat_file},
                      {api, "POST", files + "list", "listFiles", "List a directory", 0, "FileList", 200, "FileEntries",
                       list_files},
                      {api, "POST", files + "write", "writeFile", "Write up to 16 MiB", idempotent | large, "FileWrite",
                       200, "BytesWritten", write_one},
                      {api, "POST", files + "write_batch", "writeFiles", "Write several files, in order",
                       idempotent | large, "FileBatch", 200, "FilesWritten", write_batch},
                      {api, "POST", files + "mkdir", "makeDirectory", "Make a directory", idempotent, "FileMkdir", 200,
                       "Ok", make_directory},
                      {api, "POST", files + "remove", "removeFile", "Remove a file or a tree", idempotent, "FileRemove",
                       200, "Ok", remove_file},
                      {api, "POST", files + "rename", "renameFile", "Rename a file or a directory", idempotent,
                       "FileRename", 200, "Ok", rename_file},
                      {api, "POST", files + "changes_enable", "enableFileChanges", "Start to record which files change",
                       idempotent, "?MonitorRequest", 200, "Monitor", enable_changes},
                      {api, "POST", files + "changes_disable", "disableFileChanges", "Stop that", idempotent, "", 200,
                       "Monitor", disable_changes},
                      {api, "POST", files + "modified", "listModifiedFiles", "List the files that have changed", 0,
                       "?ModifiedRequest", 200, "Modified", list_modified},
                  });
}

}  // namespace berth::api
