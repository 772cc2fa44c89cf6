#include "base/error.hpp"

#include <algorithm>
#include <array>
#include <filesystem>
#include <system_error>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr auto codes = std::to_array<CodeInfo>({
    {Code::invalid_request, "invalid_request", 400, false},
    {Code::wrong_shape, "invalid_request", 422, false},
    {Code::method_not_allowed, "invalid_request", 405, false},
    {Code::request_timeout, "invalid_request", 408, false},
    {Code::too_large, "invalid_request", 413, false},
    {Code::headers_too_large, "invalid_request", 431, false},
    {Code::unsupported_media_type, "invalid_request", 415, false},
    {Code::range_not_satisfiable, "invalid_request", 416, false},
    {Code::unauthorized, "unauthorized", 401, false},
    {Code::forbidden, "forbidden", 403, false},
    {Code::not_found, "not_found", 404, false},
    {Code::conflict, "conflict", 409, false},
    {Code::idempotency_conflict, "idempotency_conflict", 409, false},
    {Code::failed_precondition, "failed_precondition", 412, false},
    {Code::quota_exceeded, "quota_exceeded", 429, false},
    {Code::rate_limited, "rate_limited", 429, true},
    {Code::internal, "internal", 500, true},
    {Code::capacity_unavailable, "capacity_unavailable", 503, true},
    {Code::service_unavailable, "service_unavailable", 503, true},
    {Code::upstream_error, "upstream_error", 502, true},
});

Code code_of_errno(int number) {
    return number == ENOSPC || number == EDQUOT ? Code::capacity_unavailable : Code::internal;
}

}  // namespace

const CodeInfo& describe(Code code) { return *std::ranges::find(codes, code, &CodeInfo::code); }

Code code_named(std::string_view name) {
    const auto* found = std::ranges::find(codes, name, &CodeInfo::name);
    return found == codes.end() ? Code::internal : found->code;
}

Error Error::caused_by(const Error& cause) const {
    Error copy = *this;
    copy.cause_ = cause.root_cause();
    return copy;
}

Error Error::with_message(const std::string& message) const {
    Error copy(code_, message, reason_, details_);
    copy.cause_ = cause_;
    return copy;
}

Error::Details Error::details() const {
    Details all = details_;
    if (reason_ != Reason::none) all.emplace(all.begin(), "reason", spell(reason_));
    return all;
}

std::string Error::detail(std::string_view key) const {
    const auto found = std::ranges::find(details_, key, &Details::value_type::first);
    return found == details_.end() ? std::string() : found->second;
}

Error invalid_field(const std::string& field, const std::string& problem) {
    return {Code::invalid_request, field + " " + problem, {{"field", field}}};
}

Error system_error(const std::string& step, int number) {
    return {code_of_errno(number), step + ": " + std::generic_category().message(number)};
}

Error path_error(std::string_view verb, std::string_view path, int number) {
    const std::string message =
        "cannot " + std::string(verb) + " '" + printable(path, 1000) + "': " + std::generic_category().message(number);
    switch (number) {
        case ENOTCONN:  // A FUSE mount whose program has ended.
        case ENOENT: return {Code::not_found, message, Reason::path_not_found};
        case EACCES:
        case EPERM:
        case EROFS: return {Code::forbidden, message};
        case EEXIST:
        case ENOTEMPTY:
        case EBUSY: return {Code::conflict, message};
        case ENOSPC:
        case EDQUOT: return {Code::failed_precondition, message, Reason::no_space};
        case EIO:
        case ENOMEM: return {Code::internal, message};
        default: return {Code::invalid_request, message};
    }
}

Error to_error(const std::exception_ptr& exception) {
    try {
        std::rethrow_exception(exception);
    } catch (const Error& error) {
        return error;
    } catch (const std::filesystem::filesystem_error& error) {
        return {code_of_errno(error.code().value()), error.what()};
    } catch (const std::exception& error) {
        return {Code::internal, error.what()};
    }
}

}  // namespace berth
