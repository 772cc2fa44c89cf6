// A bucket of S3, or of a server like it.
#include <mutex>
#include <thread>

#include "base/crypto/crypto.hpp"
#include "base/environment.hpp"
#include "base/error.hpp"
#include "base/scope_exit.hpp"
#include "base/text.hpp"
#include "http/client.hpp"
#include "storage/objects/bucket.hpp"

namespace berth::storage {
namespace {

constexpr int max_sends = 4;
constexpr auto silence = 15s;

std::string variable(const char* name) { return std::string(trim(environment_variable(name))); }

/// The texts of the elements of this name. Berth's own names and S3's tokens need no entities.
std::vector<std::string> elements(std::string_view xml, const std::string& name) {
    std::vector<std::string> texts;
    const std::string opening = "<" + name + ">";
    for (std::size_t at = 0; (at = xml.find(opening, at)) != std::string_view::npos;) {
        at += opening.size();
        texts.emplace_back(xml.substr(at, xml.find('<', at) - at));
    }
    return texts;
}

bool has_only(const std::string& text, const char* others) {
    return to_lower(text).find_first_not_of(std::string("abcdefghijklmnopqrstuvwxyz0123456789") + others) ==
           std::string::npos;
}

Error bad_url(const std::string& why) { return {Code::invalid_request, "the setting object-store " + why}; }

class S3 final : public Bucket {
public:
    explicit S3(const std::string& url) {
        const std::size_t mark = std::min(url.find('?'), url.size());
        std::vector<std::string> place = split(url.substr(5, mark - 5), '/');
        if (place.size() > 1 && place.back().empty()) place.pop_back();
        if (!std::ranges::all_of(place, [](const std::string& part) {
                return has_only(part, "._-") && part.find_first_not_of('.') != std::string::npos;
            }))
            throw bad_url(
                "must be s3://BUCKET/PREFIX in letters, digits and ._-, with no keys: those go in AWS_ACCESS_KEY_ID "
                "and AWS_SECRET_ACCESS_KEY");
        std::string region = variable("AWS_REGION").empty() ? "us-east-1" : variable("AWS_REGION");
        std::string endpoint;
        for (const auto& [name, value] : http::Target::parse("/" + url.substr(mark)).query) {
            if (name != "endpoint" && name != "region")
                throw bad_url("takes only endpoint and region, not " + quote(name));
            (name == "endpoint" ? endpoint : region) = value;
        }
        while (endpoint.ends_with('/')) endpoint.pop_back();
        if (endpoint.empty()) endpoint = "https://s3." + region + ".amazonaws.com";
        if ((!endpoint.starts_with("http://") && !endpoint.starts_with("https://")) ||
            !has_only(endpoint + region, "._-:/[]"))
            throw bad_url("needs an endpoint such as https://HOST:PORT, and a region such as us-east-1");
        base_ = endpoint + "/" + place[0];
        for (std::size_t i = 1; i < place.size(); ++i) prefix_ += place[i] + "/";
        signing_ = {"aws:amz:" + region + ":s3", variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")};
        if (signing_.access_key.empty() || signing_.secret_key.empty())
            throw bad_url("needs the variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
    }

    void put(const std::string& name, std::string bytes) override {
        send("PUT", "/" + prefix_ + name, std::move(bytes));
    }

    std::optional<std::string> get(const std::string& name) override { return send("GET", "/" + prefix_ + name); }

    void remove(const std::string& name) override { send("DELETE", "/" + prefix_ + name); }

    std::vector<std::string> list(const std::string& folder) override {
        const std::string start = prefix_ + folder;
        std::vector<std::string> names;
        for (std::string more;;) {
            const std::string page =
                send("GET", "?list-type=2&prefix=" + http::percent_encode(start) + more).value_or("");
            // A list that seemed complete and was not would have chunks collected that are in use.
            const std::vector<std::string> truncated = elements(page, "IsTruncated");
            if (truncated.size() != 1 || !page.contains("</ListBucketResult>"))
                throw store_failed("its list is not S3's");
            const std::vector<std::string> keys = elements(page, "Key");
            for (const std::string& key : keys) {
                if (key.starts_with(start)) names.push_back(key.substr(start.size()));
            }
            if (truncated[0] == "false") return names;
            const std::string next = "&start-after=" + http::percent_encode(keys.empty() ? "" : keys.back());
            if (keys.empty() || std::exchange(more, next) == next) throw store_failed("its list does not go on");
        }
    }

private:
    http::Client take_client() {
        const std::scoped_lock lock(mutex_);
        if (idle_.empty()) return {};
        http::Client client = std::move(idle_.back());
        idle_.pop_back();
        return client;
    }

    /// Nothing if there is no such object.
    std::optional<std::string> send(const char* method, const std::string& target,
                                    std::optional<std::string> body = std::nullopt) {
        http::ClientRequest request{method,
                                    base_ + target,
                                    {{"x-amz-content-sha256", sha256_hex(body.value_or(""))}},
                                    std::move(body),
                                    silence};
        if (request.body) request.headers.emplace_back("Content-Type", "application/octet-stream");
        if (!session_token_.empty()) request.headers.emplace_back("x-amz-security-token", session_token_);
        request.signing = signing_;
        http::Client client = take_client();
        const ScopeExit give_back([&] {
            const std::scoped_lock lock(mutex_);
            idle_.push_back(std::move(client));
        });
        for (int sends = 1;; std::this_thread::sleep_for(sends++ * 200ms)) {
            http::Response response{503};
            std::string why;
            try {
                response = client.send(request);
            } catch (const Error& error) {
                why = error.what();
            }
            if (response.status < 300) return std::move(response.body);
            const std::string code = join(elements(response.body, "Code"), " ");
            if (code == "NoSuchKey" && !request.body) return std::nullopt;
            const bool may_pass = response.status >= 500 || response.status == 429 || code == "RequestTimeout";
            if (!may_pass || sends == max_sends)
                throw store_failed(
                    why.empty() ? "it answered " + std::to_string(response.status) + " " + printable(code) : why);
        }
    }

    std::string base_;
    std::string prefix_;
    http::ClientRequest::Signing signing_;
    std::string session_token_ = variable("AWS_SESSION_TOKEN");
    std::mutex mutex_;
    std::vector<http::Client> idle_;
};

}  // namespace

std::unique_ptr<Bucket> open_s3(const std::string& url) { return std::make_unique<S3>(url); }

}  // namespace berth::storage
