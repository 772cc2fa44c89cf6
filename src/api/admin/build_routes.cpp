// Builds, their logs and their uploads.
#include "api/admin/build_request.hpp"
#include "api/core/call.hpp"

namespace berth::api {
namespace {

json::object build_json(const Build& build) {
    return {{"job_id", build.id.str()},
            {"template_name", build.name},
            {"state", name_of(build.state)},
            {"content_hash", to_json(build.digest)},
            {"error", to_json(build.error)},
            {"steps_run", build.steps_run},
            {"steps_cached", build.steps_cached},
            {"sandbox_id", build.as_sandbox().str()},
            {"created_at", to_rfc3339(build.created_at)},
            {"updated_at", to_rfc3339(build.updated_at)}};
}

json::object line_json(const BuildLine& line) {
    return {{"seq", line.sequence}, {"time", to_rfc3339(line.at)}, {"text", line.text}};
}

Task<Build> build_in_path(Call& call) {
    Build build = co_await call.control().builds().get(call.caller(), BuildId::parse(call.parameter("job_id")));
    if (build.name != call.parameter("name"))
        throw Error(Code::not_found, "the template has no build " + build.id.str());
    co_return build;
}

/// As `Prefer: wait` asks.
Task<> reply_build(Call& call, Build build) {
    for (const Deadline deadline = call.wait_until().value_or(Deadline());
         !build.finished() && Clock::now() < deadline && !call.client_gone() && !call.control().draining();) {
        build = (co_await call.control().builds().follow(call.caller(), build.id, 0, 0, std::min(deadline, after(1s))))
                    .build;
    }
    json::object body = build_json(build);
    const std::optional<BuildSource> source = co_await call.control().builds().source_of(build);
    body["source"] = source ? to_json(source->source_text) : nullptr;
    body["source_type"] = source ? to_json(source->type) : nullptr;
    body["settings"] = source ? json::value(source->source_settings) : json::value();
    co_await call.reply(std::move(body));
}

Task<> start_build(Call& call) {
    BuildRequest request = read_build_request(call.body(), call.parameter("name"));
    request.if_absent = call.query_flag("if_absent", false);
    if (request.if_absent && control::is_built_in(request.name))
        throw Error(Code::conflict, "the template " + request.name + " comes with Berth", {{"field", "name"}});
    for (const Stage& stage : request.recipe.stages) {
        const bool may_be_template = stage.kind == OriginKind::name || stage.kind == OriginKind::template_ref;
        if (may_be_template && stage.origin != request.name)
            co_await call.control().built_ins().ensure(call.caller(), stage.origin,
                                                       [&] { return !call.client_gone(); });
    }
    co_await reply_build(
        call, co_await call.control().builds().submit(call.caller(), std::move(request), call.idempotency()));
}

Task<> get_build(Call& call) { co_await reply_build(call, co_await build_in_path(call)); }

Task<> get_any_build(Call& call) {
    co_await reply_build(call,
                         co_await call.control().builds().get(call.caller(), BuildId::parse(call.parameter("job_id"))));
}

Task<> list_all_builds(Call& call) {
    co_await call.reply_page(co_await call.control().builds().list(call.caller(), call.query("template"), call.page()),
                             build_json);
}

Task<> cancel_build(Call& call) {
    co_await reply_build(call,
                         co_await call.control().builds().cancel(call.caller(), (co_await build_in_path(call)).id));
}

Task<> list_builds(Call& call) {
    co_await call.reply_page(co_await call.control().builds().list(call.caller(), call.parameter("name"), call.page()),
                             build_json);
}

Task<> stream_log(Call& call, BuildId id, std::int64_t sent) {
    co_await call.begin_events();
    while (co_await call.keep_alive()) {
        co_await call.confirm_key();
        const control::Builds::News news =
            co_await call.control().builds().follow(call.caller(), id, sent, 500, after(1s));
        for (const BuildLine& line : news.lines)
            co_await call.send_event(typed_event("log", line_json(line), sent = line.sequence));
        if (news.lines.empty() && news.build.finished())
            co_return co_await call.send_event(typed_event("ended", build_json(news.build)));
    }
}

Task<> get_log(Call& call) {
    const BuildId id = (co_await build_in_path(call)).id;
    if (call.accepts_events()) co_return co_await stream_log(call, id, call.last_event_id());
    const std::int64_t after = parse_integer(call.page_position().value_or("0")).value_or(0);
    const control::Builds::News news =
        co_await call.control().builds().follow(call.caller(), id, after, call.page_limit(), {});
    json::array lines;
    for (const BuildLine& line : news.lines) lines.push_back(line_json(line));
    const bool more = std::ssize(lines) == call.page_limit();
    co_await call.reply_page(std::move(lines),
                             more ? std::optional(std::to_string(news.lines.back().sequence)) : std::nullopt);
}

Task<> add_upload(Call& call) {
    co_await call.reply(json::object{
        {"digest", co_await call.control().uploads().add(call.caller(), [&] { return call.read_some(); })}});
}

Task<> clear_cache(Call& call) {
    co_await call.reply(json::object{{"layers", co_await call.control().builds().clear_cache(call.caller())}});
}

}  // namespace

void add_build_routes(Routes& routes) {
    using namespace trait;
    constexpr Surface admin = Surface::admin;
    const std::string builds = "/templates/{name}/builds";
    const std::string one = builds + "/{job_id}";
    routes.insert(
        routes.end(),
        {
            Route{admin, "POST", builds, "buildTemplate", "Build a release from a recipe or a Dockerfile",
                  idempotent | waits | large, "BuildRequest", 202, "Build", start_build}
                .with_query({"if_absent"}),
            {admin, "GET", builds, "listBuilds", "List a template's builds", paged, "", 200, "Build page", list_builds},
            {admin, "GET", one, "getBuild", "Get a build", waits, "", 200, "Build", get_build},
            {admin, "POST", one + ":cancel", "cancelBuild", "End a build", waits, "", 200, "Build", cancel_build},
            {admin, "GET", one + "/logs", "getBuildLog", "List or stream a build's log", paged | streams, "", 200,
             "BuildLine page", get_log},
            {admin,
             "GET",
             "/builds",
             "listAllBuilds",
             "List the organization's builds, newest first",
             paged,
             "",
             200,
             "Build page",
             list_all_builds,
             {"template"}},
            {admin, "GET", "/builds/{job_id}", "getBuildById", "Get a build of any template", waits, "", 200, "Build",
             get_any_build},
            {admin, "POST", "/uploads", "createUpload", "Keep a build context or an image archive for a day", 0,
             "application/x-tar", 201, "Upload", add_upload},
            {admin, "DELETE", "/build-cache", "clearBuildCache", "Forget every cached step", 0, "", 200, "CacheCleared",
             clear_cache},
        });
}

}  // namespace berth::api
