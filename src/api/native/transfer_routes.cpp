// Files and trees as raw bytes. Nothing is held but what is in flight.
#include "api/core/downloads.hpp"
#include "api/native/format/requests.hpp"

namespace berth::api {
namespace {

using channel::FileCall;

FileCall file_in_query(const Call& call) {
    FileCall arguments{.path = checked_path(call.query("path").value_or(""), "path"), .user = call.query("user")};
    if (arguments.user && (arguments.user->size() > 256 || printable(*arguments.user, 256) != *arguments.user))
        throw invalid_field("user", "is no user's name");
    return arguments;
}

Task<channel::Conduit> open_transfer(Call& call, channel::Call which, FileCall arguments) {
    return call.control().guests().open_files(call.caller(), call.sandbox(), which, std::move(arguments));
}

Task<> download_file(Call& call) {
    return reply_file(call, file_in_query(call), [&call](FileCall arguments) {
        return open_transfer(call, channel::Call::read, std::move(arguments));
    });
}

Task<> read_part(Call& call) {
    const Field body = call.body();
    const std::int64_t length = body["length"].integer();
    channel::Conduit source = co_await open_transfer(call, channel::Call::read,
                                                     {.path = read_path(body, "path"),
                                                      .user = body["user"].optional_text(),
                                                      .offset = body["offset"].optional_integer().value_or(0),
                                                      .length = length});
    co_await call.begin_body(200, raw_bytes, (co_await read_extent(source)).length);
    co_await pass_download(call, source, length);
}

Task<> download_tree(Call& call) {
    FileCall arguments = file_in_query(call);
    arguments.follow = call.query_flag("follow", false);
    channel::Conduit source = co_await open_transfer(call, channel::Call::pack, std::move(arguments));
    co_await source.next_event<bool>();
    co_await call.begin_body(200, "application/x-tar", std::nullopt);
    const std::optional<Error> error = co_await attempt(pass_download(call, source));
    if (!error) co_return;
    // Any other client would take a stream that ends in order for a whole one.
    if (call.header("te") != "trailers") throw Error(*error);
    call.exchange().set_trailer("X-Berth-Error", error->what());
}

/// Returns the guest's count.
Task<std::int64_t> pass_upload(Call& call, channel::Call which, FileCall arguments) {
    if (call.header("content-range") || call.header("content-encoding"))
        throw Error(Code::invalid_request, "an upload cannot have a Content-Range or a Content-Encoding");
    arguments.parents = call.query_flag("parents", true);
    channel::Conduit sink = co_await open_transfer(call, which, std::move(arguments));
    for (std::string part; !(part = co_await call.read_some()).empty() && co_await sink.write(part);) {
    }
    co_return channel::from_guest<std::int64_t>(co_await sink.finish(10min));
}

Task<> upload_file(Call& call) {
    FileCall arguments = file_in_query(call);
    arguments.append = call.query_flag("append", false);
    arguments.exclusive = !call.query_flag("overwrite", true);
    if (const std::optional<std::string> mode = call.query("mode")) {
        arguments.mode = parse_mode(*mode);
        if (!arguments.mode) throw invalid_field("mode", "must be octal, such as 755");
    }
    co_await call.reply(
        json::object{{"bytes_written", co_await pass_upload(call, channel::Call::write, std::move(arguments))}});
}

Task<> upload_tree(Call& call) {
    co_await call.reply(
        json::object{{"files_written", co_await pass_upload(call, channel::Call::unpack, file_in_query(call))}});
}

}  // namespace

void add_transfer_routes(Routes& routes) {
    constexpr Surface api = Surface::management;
    const std::string files = "/sandboxes/{sandbox_id}/files";
    const std::string archive = "/sandboxes/{sandbox_id}/archive";
    routes.insert(routes.end(), {
                                    {api,
                                     "GET",
                                     files,
                                     "downloadFile",
                                     "Get a file of any size, or a Range of it",
                                     trait::for_members,
                                     "",
                                     200,
                                     raw_bytes,
                                     download_file,
                                     {"path", "user"}},
                                    {api,
                                     "PUT",
                                     files,
                                     "uploadFile",
                                     "Write a file of any size, whole or not at all",
                                     0,
                                     raw_bytes,
                                     200,
                                     "BytesWritten",
                                     upload_file,
                                     {"path", "user", "parents", "append", "overwrite", "mode"}},
                                    {api, "POST", files + ":read", "readFile", "Read up to 16 MiB", 0, "FileRead", 200,
                                     raw_bytes, read_part},
                                    {api,
                                     "GET",
                                     archive,
                                     "downloadArchive",
                                     "Get a file or a tree as a tar",
                                     trait::for_members,
                                     "",
                                     200,
                                     "application/x-tar",
                                     download_tree,
                                     {"path", "user", "follow"}},
                                    {api,
                                     "PUT",
                                     archive,
                                     "uploadArchive",
                                     "Unpack a tar into a directory",
                                     0,
                                     "application/x-tar",
                                     200,
                                     "FilesWritten",
                                     upload_tree,
                                     {"path", "user", "parents"}},
                                });
}

}  // namespace berth::api
