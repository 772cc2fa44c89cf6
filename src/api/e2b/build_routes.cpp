// A build in E2B's steps: reserve it, upload the files of each COPY, start it, and poll it.
#include "api/e2b/format/network_format.hpp"
#include "api/e2b/format/recipe.hpp"
#include "api/e2b/sandbox_views.hpp"
#include "api/e2b/template_views.hpp"
#include "api/native/format/policy_format.hpp"
#include "base/crypto/crypto.hpp"

namespace berth::api::e2b {
namespace {

Task<> reserve_build(Call& call) {
    const Field body = call.body();
    for (const char* name : {"maxCpuCount", "maxMemoryMB"})
        refuse_option(body[name], "a sandbox may have any size that the operator allows");
    if (body["minFreeDiskMb"].optional_integer(0, gib).value_or(0) != 0)
        refuse_option(body["minFreeDiskMb"],
                      "a disk has 8 GiB, or the size that `berth template build --disk` gave its base");
    const std::string text = (body["name"] ? body["name"] : body["alias"]).text(600);
    const TemplateRef reference = read_reference(text);
    if (reference.tag.empty()) throw body["name"].invalid("cannot have a digest");
    BuildRequest request{.name = reference.name, .resources = read_size(body)};
    for (const Field& tag : body["tags"].items(32)) request.tags.push_back(own_tag(read_name(tag)));
    if (request.tags.empty() || text != reference.name) request.tags.insert(request.tags.begin(), reference.tag);

    Build build = co_await call.control().builds().reserve(call.caller(), std::move(request), call.idempotency());
    std::ranges::transform(build.tags, build.tags.begin(), shown_tag);
    const json::value names = to_json(std::vector{build.name});
    co_await call.reply(json::object{{"templateID", build.name},
                                     {"buildID", build.id.str()},
                                     {"public", false},
                                     {"names", names},
                                     {"aliases", names},
                                     {"tags", to_json(build.tags)}});
}

/// The SDKs send no key with an upload, so its URL is the right to it.
std::string upload_signature(const Call& call, const store::TokenGrant& grant, const std::string& digest,
                             std::int64_t expiry) {
    return call.control().tokens().token(grant,
                                         encode(std::vector<std::string>{"upload", digest, std::to_string(expiry)}));
}

Task<> offer_upload(Call& call) {
    const std::string& org = call.caller().org;
    const std::string digest = files_digest(call.parameter("template"), call.parameter("hash"));
    const store::TokenGrant grant = co_await call.control().tokens().issue_for_uploads(call.caller());
    const std::int64_t expiry = now() + 2h;
    const bool secure = call.exchange().request().over_tls || call.header("x-forwarded-proto") == "https";
    const std::string url = (secure ? "https://" : "http://") + printable(call.header("host").value_or(""), 300) +
                            "/e2b/uploads/" + org + "/" + digest.substr(7) + "?expiry=" + std::to_string(expiry) +
                            "&signature=" + upload_signature(call, grant, digest, expiry);
    const bool present = co_await call.control().uploads().has(call.caller(), digest);
    co_await call.reply(json::object{{"present", present}, {"url", url}});
}

Task<> take_upload(Call& call) {
    const std::string& org = call.parameter("org");
    const std::string digest = "sha256:" + call.parameter("digest");
    const std::int64_t expiry = parse_integer(call.query("expiry").value_or("")).value_or(0);
    const auto has_signed = [&](const store::TokenGrant& grant) {
        return secrets_equal(call.query("signature").value_or(""), upload_signature(call, grant, digest, expiry));
    };
    if (expiry < now() || !is_uuid(org) ||
        std::ranges::none_of(co_await call.control().tokens().grants_of(org), has_signed))
        throw Error(Code::unauthorized, "the URL's signature is wrong, or it or its API key has ended");
    co_await call.control().uploads().add({org}, [&] { return call.read_some(); }, digest);
    co_await call.reply(json::object());
}

Task<Build> build_in_path(Call& call) {
    const std::optional<BuildId> id = BuildId::try_parse(call.parameter("build"));
    if (id) {
        Build build = co_await call.control().builds().get(call.caller(), *id);
        if (build.name == call.parameter("template")) co_return build;
    }
    throw Error(Code::not_found, "the template has no build " + quote(call.parameter("build")));
}

Task<> start_build(Call& call) {
    const Build build = co_await build_in_path(call);
    BuildRequest request{.reserved = build.id, .name = build.name, .tags = build.tags, .resources = build.resources};
    read_recipe(call.body(), request);
    json::object source = call.body() ? call.body().raw().as_object() : json::object();
    source.erase("fromImageRegistry");
    request.source = {SourceType::e2b, to_text(source)};
    if (Stage& stage = request.recipe.stages[0]; stage.kind == OriginKind::template_ref) {
        const TemplateRef origin = read_reference(stage.origin);
        co_await find_template(call, origin.name, true);
        if (origin.tag == "latest") stage.origin = origin.name;
    }
    const std::optional<control::Template> own = co_await find_template(call, build.name);
    if (!own) throw no_template(build.name);
    request.network.policy = usual_policy(own->settings.network_policy);
    co_await call.control().builds().submit(call.caller(), std::move(request), call.idempotency());
    co_await call.reply(json::object());
}

Task<> poll_build(Call& call) {
    const BuildId id = (co_await build_in_path(call)).id;
    const std::int64_t offset = query_integer(call, "logsOffset", gib).value_or(0);
    const std::string level = least_level(call);
    const auto news = co_await call.control().builds().follow(call.caller(), id, offset, call.page_limit(), {});
    json::array lines;
    json::array entries;
    for (const BuildLine& line : news.lines) {
        if (level == "warn" || level == "error") break;
        lines.emplace_back(line.text);
        entries.push_back(json::object{{"timestamp", to_rfc3339(line.at)}, {"level", "info"}, {"message", line.text}});
    }
    json::object status{{"templateID", news.build.name}, {"buildID", id.str()}, {"status", build_status(news.build)}};
    status["logs"] = std::move(lines);
    status["logEntries"] = std::move(entries);
    if (news.build.error) status["reason"] = failure_json(news.build);
    co_await call.reply(std::move(status));
}

}  // namespace

void add_build_routes(Routes& routes) {
    Route upload = route("PUT", "/e2b/uploads/{org}/{digest}", 200, take_upload, Surface::e2b_upload)
                       .with_query({"expiry", "signature"});
    upload.request = "application/x-tar";
    routes.insert(
        routes.end(),
        {admin_route("POST", "/v3/templates", 202, reserve_build)
             .with_fields({"name", "alias", "tags", "teamID", "cpuCount", "memoryMB", "maxCpuCount", "maxMemoryMB",
                           "minFreeDiskMb"}),
         admin_route("GET", "/templates/{template}/files/{hash}", 201, offer_upload), upload,
         admin_route("POST", "/v2/templates/{template}/builds/{build}", 202, start_build)
             .with_fields({"fromImage", "fromTemplate", "fromImageRegistry", "force", "steps", "startCmd", "readyCmd"}),
         admin_route("GET", "/templates/{template}/builds/{build}/status", 200, poll_build)
             .with_query({"logsOffset", "limit", "level"})});
}

}  // namespace berth::api::e2b
