#include "http/client.hpp"

#include <curl/curl.h>

#include <array>

#include "base/error.hpp"

namespace berth::http {
namespace {

constexpr std::size_t max_body = 256U << 20U;

struct Transfer {
    CURL* handle;
    const ClientRequest& request;
    Response response;
    std::exception_ptr failure;
    Deadline give_up_at = after(request.patience);

    void receive(std::string_view bytes) {
        long status = 0;
        curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
        if (request.on_data && status < 300) {
            request.on_data(bytes);
        } else if (response.body.append(bytes).size() > max_body) {
            throw Error(Code::internal, "the server's reply is too large");
        }
        // Counted from here, since `on_data` may block for as long as its own reader does.
        give_up_at = after(request.patience);
    }
};

std::size_t on_bytes(char* data, std::size_t /*size*/, std::size_t count, Transfer* transfer) {
    try {
        transfer->receive({data, count});
        return count;
    } catch (const std::exception&) {
        transfer->failure = std::current_exception();
        return 0;
    }
}

int on_progress(Transfer* transfer, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                curl_off_t /*sent*/) {
    return Clock::now() > transfer->give_up_at ? 1 : 0;
}

}  // namespace

Client::Client() : handle_(curl_easy_init(), curl_easy_cleanup) {
    if (!handle_) throw Error(Code::internal, "libcurl did not start");
}

Response Client::send(const ClientRequest& request) {
    CURL* handle = handle_.get();
    std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(curl_slist_append(nullptr, "Expect:"),
                                                                        curl_slist_free_all);
    for (const auto& [name, value] : request.headers)
        curl_slist_append(headers.get(), std::string(name).append(": ").append(value).c_str());
    Transfer transfer{handle, request};
    std::array<char, CURL_ERROR_SIZE> message{};

    curl_easy_reset(handle);
    curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
    // A proxy would see the API key of a plain connection.
    if (!request.url.starts_with("https:")) curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request.method.c_str());
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
    if (request.body) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body->size()));
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.body->data());
    }
    curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, request.follows_redirects ? 1L : 0L);
    curl_easy_setopt(handle, CURLOPT_MAXREDIRS, 10L);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, 10L);
    curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 256L << 10U);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
    curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, message.data());
    const CURLcode outcome = curl_easy_perform(handle);
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_reset(handle);

    if (transfer.failure) std::rethrow_exception(transfer.failure);
    if (outcome != CURLE_OK) {
        const std::string why = outcome == CURLE_ABORTED_BY_CALLBACK ? "it fell silent" : message.data();
        throw Error(Code::service_unavailable, "no reply from the server: " + why, {{"reason", "unreachable"}});
    }
    transfer.response.status = static_cast<int>(status);
    return std::move(transfer.response);
}

}  // namespace berth::http
