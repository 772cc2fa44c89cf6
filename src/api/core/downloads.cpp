#include "api/core/downloads.hpp"

namespace berth::api {
namespace {

/// One range of bytes. Any other form is ignored, as HTTP allows.
bool read_range(const std::string& header, channel::FileCall& arguments) {
    const std::vector<std::string> ends = split(header.starts_with("bytes=") ? header.substr(6) : "", '-');
    if (ends.size() != 2) return false;
    constexpr std::int64_t far = std::numeric_limits<std::int64_t>::max() - 1;
    const std::int64_t first = parse_integer(ends[0]).value_or(-1);
    const std::int64_t last = ends[1].empty() ? far : std::min(parse_integer(ends[1]).value_or(-1), far);
    if (ends[0].empty() && !ends[1].empty() && last >= 0) {
        arguments.offset = -last;
        arguments.length = last;
        return true;
    }
    if (first < 0 || last < first) return false;
    arguments.offset = first;
    arguments.length = last - first + 1;
    return true;
}

}  // namespace

Task<> pass_download(Call& call, channel::Conduit& source, std::int64_t most) {
    if (call.exchange().request().method == "HEAD") co_return;
    for (channel::Frame frame; (frame = co_await source.next()).type == channel::FrameType::data;) {
        most -= std::ssize(frame.payload);
        if (most < 0) throw Error(Code::internal, "the guest sent more than was asked for");
        co_await call.exchange().write(frame.payload);
    }
}

Task<channel::Extent> read_extent(channel::Conduit& source) {
    const auto extent = co_await source.next_event<channel::Extent>();
    const std::int64_t length = extent.length.value_or(0);
    if (extent.offset < 0 || length < 0 || extent.size.value_or(0) < 0 ||
        (length != 0 && extent.offset > extent.size.value_or(0) - length))
        throw Error(Code::internal, "the guest sent a size that makes no sense");
    co_return extent;
}

Task<> reply_file(Call& call, channel::FileCall whole, std::function<Task<channel::Conduit>(channel::FileCall)> read) {
    channel::FileCall part = whole;
    bool partial = read_range(call.header("range").value_or(""), part);
    channel::Conduit source = co_await read(std::move(part));
    channel::Extent extent = co_await read_extent(source);
    if (partial && !extent.size) {
        partial = false;
        source = co_await read(std::move(whole));
        extent = co_await read_extent(source);
    }
    const std::string size = std::to_string(extent.size.value_or(0));
    const std::int64_t length = extent.length.value_or(0);
    if (partial && length == 0)
        throw Error(Code::range_not_satisfiable, "the file has only " + size + " bytes", {{"size", size}});
    if (partial)
        call.add_header("Content-Range", "bytes " + std::to_string(extent.offset) + "-" +
                                             std::to_string(extent.offset + length - 1) + "/" + size);
    call.add_header("Accept-Ranges", "bytes");
    co_await call.begin_body(partial ? 206 : 200, raw_bytes, extent.length);
    co_await pass_download(call, source);
}

}  // namespace berth::api
