#include "api/e2b/upload_body.hpp"

namespace berth::api::e2b {

UploadBody::UploadBody(Call& call) : call_(call) {
    const std::string encoding = to_lower(call.header("content-encoding").value_or("identity"));
    if (encoding == "identity") return;
    if (encoding != "gzip") throw invalid_field("Content-Encoding", "must be gzip, or be left out");
    compressed_ = true;
    if (inflateInit2(&inflater_, 16 + MAX_WBITS) != Z_OK) throw Error(Code::internal, "zlib could not start");
}

Task<std::string> UploadBody::next() {
    if (!compressed_) co_return co_await call_.read_some();
    z_stream& stream = inflater_;
    for (std::string output(channel::max_input, '\0');;) {
        if (stream.avail_in == 0) {
            input_ = co_await call_.read_some();
            if (input_.empty() && !at_end_) throw Error(Code::invalid_request, "the body's gzip is cut short");
            if (input_.empty()) co_return "";
            stream.next_in = reinterpret_cast<Bytef*>(input_.data());
            stream.avail_in = input_.size();
        }
        // One file may be several members.
        if (at_end_) inflateReset(&stream);
        stream.next_out = reinterpret_cast<Bytef*>(output.data());
        stream.avail_out = output.size();
        const int status = inflate(&stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END) throw Error(Code::invalid_request, "the body is not gzip");
        at_end_ = status == Z_STREAM_END;
        if (stream.avail_out != output.size()) co_return output.substr(0, output.size() - stream.avail_out);
    }
}

Task<> UploadBody::pour_into(channel::Conduit& sink) {
    for (std::string part; !(part = co_await next()).empty() && co_await sink.write(part);) {
    }
}

}  // namespace berth::api::e2b
