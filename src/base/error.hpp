// The one error type: a code that the API maps to a status, a message that names the cause, a reason and details.
#pragma once

#include <cerrno>
#include <cstdint>
#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/reason.hpp"

namespace berth {

enum class Code : std::uint8_t {
    invalid_request,
    wrong_shape,
    method_not_allowed,
    request_timeout,
    too_large,
    headers_too_large,
    unsupported_media_type,
    range_not_satisfiable,
    unauthorized,
    forbidden,
    not_found,
    conflict,
    idempotency_conflict,
    failed_precondition,
    quota_exceeded,
    rate_limited,
    internal,
    capacity_unavailable,
    service_unavailable,
    upstream_error,
};

struct CodeInfo {
    Code code;
    std::string_view name;  ///< Several codes share the name `invalid_request` and differ in status.
    int http_status;
    bool retryable;
};

const CodeInfo& describe(Code code);

/// The first code with this name, or `internal`.
Code code_named(std::string_view name);

class Error : public std::runtime_error {
public:
    using Details = std::vector<std::pair<std::string, std::string>>;

    Error(Code code, const std::string& message, Details details = {})
        : Error(code, message, Reason::none, std::move(details)) {}
    Error(Code code, const std::string& message, Reason reason, Details details = {})
        : std::runtime_error(message), code_(code), reason_(reason), details_(std::move(details)) {}

    Code code() const { return code_; }
    Reason reason() const { return reason_; }
    bool is(Reason reason) const { return reason_ == reason; }

    /// The reason of the error that led to this one, or else its own.
    Reason root_cause() const { return cause_ == Reason::none ? reason_ : cause_; }
    Error caused_by(const Error& cause) const;

    Error with_message(const std::string& message) const;

    /// As an API shows them, with the reason first.
    Details details() const;

    /// The value of a detail, or an empty string.
    std::string detail(std::string_view key) const;

private:
    Code code_;
    Reason reason_;
    Reason cause_ = Reason::none;
    Details details_;
};

/// An `invalid_request` that blames one field.
Error invalid_field(const std::string& field, const std::string& problem);

/// A failed system call. A full disk becomes `capacity_unavailable`, all else `internal`.
Error system_error(const std::string& step, int number = errno);

/// A failed system call on a file that the user named, with the code that its cause deserves.
Error path_error(std::string_view verb, std::string_view path, int number = errno);

/// Any exception as an Error.
Error to_error(const std::exception_ptr& exception);

/// Returns `result`, or throws if it is the -1 of a failed system call.
template <class T>
T check(T result, std::string_view step) {
    if (result < 0) {
        const int number = errno;
        throw system_error(std::string(step), number);
    }
    return result;
}

/// Likewise, with a `path_error`.
template <class T>
T check_path(T result, std::string_view verb, std::string_view path) {
    if (result < 0) throw path_error(verb, path);
    return result;
}

}  // namespace berth
