#include "archive/reader.hpp"

#include "base/error.hpp"
#include "base/text.hpp"

namespace berth::tar {

Source source_of(Fd file) {
    return [file = std::make_shared<Fd>(std::move(file)), buffer = std::string(64 * kib, '\0')] mutable {
        return std::string_view(buffer.data(), check(::read(file->get(), buffer.data(), buffer.size()), "read"));
    };
}

Reader::Reader(Source source, bool compressed)
    : source_(std::move(source)), buffer_(128 * kib, '\0'), reader_(archive_read_new(), archive_read_free) {
    archive_read_support_format_tar(reader_.get());
    if (compressed) {
        archive_read_support_filter_gzip(reader_.get());
        archive_read_support_filter_zstd(reader_.get());
        archive_read_support_filter_xz(reader_.get());
        archive_read_support_filter_bzip2(reader_.get());
    }
    const auto pull = [](archive* /*reader*/, void* owner, const void** bytes) -> la_ssize_t {
        auto* self = static_cast<Reader*>(owner);
        try {
            const std::string_view part = self->source_();
            *bytes = part.data();
            return std::ssize(part);
        } catch (const std::exception&) {
            self->failure_ = std::current_exception();
            return ARCHIVE_FATAL;
        }
    };
    require(archive_read_open(reader_.get(), this, nullptr, pull, nullptr));
}

/// A warning is about a name that is not ASCII, whose bytes are then kept as they are.
void Reader::require(long status) {
    if (failure_) std::rethrow_exception(failure_);
    if (status >= 0 || status == ARCHIVE_WARN) return;
    const char* why = archive_error_string(reader_.get());
    throw Error(Code::invalid_request, "the archive is no tar, or is damaged: " + printable(why != nullptr ? why : ""));
}

archive_entry* Reader::next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(reader_.get(), &entry);
    require(status);
    if (status == ARCHIVE_EOF) return nullptr;
    if (archive_entry_pathname(entry) == nullptr) require(ARCHIVE_FATAL);
    return entry;
}

std::string_view Reader::read() {
    const la_ssize_t count = archive_read_data(reader_.get(), buffer_.data(), buffer_.size());
    require(count < 0 ? ARCHIVE_FATAL : 0);
    return {buffer_.data(), static_cast<std::size_t>(count)};
}

}  // namespace berth::tar
