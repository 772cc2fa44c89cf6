// How a template is made: stages of steps, from a Dockerfile or from the API's recipe.
#pragma once

#include "model/templates/template.hpp"
#include "model/tenant.hpp"

namespace berth {

BERTH_ENUM(StepKind, run, copy, add, env, arg, workdir, user, shell, cmd, entrypoint, healthcheck, volume, stopsignal,
           onbuild)

struct InlineFile {
    std::string name;
    Bytes content;
    bool expands = false;
};

using Flags = std::map<std::string, std::string>;

struct Step {
    StepKind kind = StepKind::run;
    std::string title;  ///< For logs and errors: where it stands, and what it says.

    /// A command's arguments, or its one line for the shell. The sources and then the destination of a copy. Names and
    /// values by turns for `env` and `arg`, whose last may have no value. The instruction, for `onbuild`.
    std::vector<std::string> words;
    bool through_shell = false;
    bool literal = false;  ///< No quotes or variables in `words`.
    /// Those of its Dockerfile instruction, a copy's `context`, and a command's `user`. With `force`, no cache from
    /// here on. A command that exits with the code in `incomplete` has succeeded, but its result is not reused.
    Flags flags;
    std::vector<InlineFile> files;
    std::vector<std::string> excludes;
    std::vector<Flags> mounts;
};

/// `name` is a stage, a template or an image, whichever exists first.
BERTH_ENUM(OriginKind, name, template_ref, image, archive, sandbox, built_in)

struct Stage {
    OriginKind kind = OriginKind::name;
    std::string origin;
    std::string name;
    std::string title;
    std::vector<Step> steps;
    std::string platform;
};

struct Recipe {
    char escape = '\\';
    std::vector<Step> arguments;  ///< Those before the first stage.
    std::vector<Stage> stages;

    /// E2B's rules, not Docker's: steps start as `user` at home, whatever an image says, and run in a login shell.
    bool at_home = false;
};

/// What a build fails with if it needs a context and has none.
constexpr std::string_view no_context = "the build has no context to copy from";

struct RegistryLogin {
    std::string username;
    std::string password;
};

BERTH_ENUM(SourceType, dockerfile, recipe, e2b)

/// What a build was made from, as its caller wrote it. It is sealed, since a step may spell out a password.
struct BuildSource {
    SourceType type = SourceType::dockerfile;
    std::string source_text;
    json::object source_settings;  ///< The request's other fields, for a rebuild. Those that are not kept are null.
};
BERTH_RECORD(BuildSource, type, source_text, source_settings)

/// It is never stored, since it may hold a password.
struct BuildRequest {
    BuildId reserved;
    std::string name;
    std::vector<std::string> tags;
    std::optional<std::string> description;
    Recipe recipe;
    std::optional<std::string> target;
    Environment arguments;
    std::string context;  ///< The digest of an upload.
    Resources resources;
    std::optional<std::vector<std::string>> start;
    std::optional<std::vector<std::string>> ready;
    std::optional<Millis> ready_timeout;
    std::optional<std::vector<App>> apps;  ///< In place of its origin's.
    Millis timeout = 1h;
    NetworkPatch network;
    std::string scope = "/";
    std::map<std::string, RegistryLogin> logins;  ///< By registry, or `*` for any.
    bool force = false;
    std::optional<BuildSource> source;
    bool if_absent = false;  ///< It is refused if the template exists.
};

BERTH_ENUM(BuildState, pending, running, succeeded, failed)

struct Build {
    BuildId id;
    std::string org;
    std::string name;
    BuildState state = BuildState::pending;
    std::optional<std::string> digest;
    std::optional<std::string> error;
    std::int64_t steps_run = 0;
    std::int64_t steps_cached = 0;
    Timestamp created_at = 0;
    Timestamp updated_at = 0;
    std::vector<std::string> tags;
    Resources resources;
    bool awaits_recipe = false;
    std::string failed_step;  ///< Its title.
    Reason failure_reason = Reason::none;
    bool cancelled = false;
    std::string node;  ///< Where it ran, and so where its steps are cached.
    Charge charge;     ///< For the VMs that it has now.

    bool finished() const { return state > BuildState::running; }

    /// Whose traffic the build's is, in the audit log.
    SandboxId as_sandbox() const { return SandboxId::parse("sbx_" + id.str()); }
};
BERTH_RECORD(Build, id, org, name, state, digest, error, steps_run, steps_cached, created_at, updated_at, tags,
             resources, awaits_recipe, failed_step, failure_reason, cancelled, node, charge)

struct BuildLine {
    std::int64_t sequence = 0;
    Timestamp at = 0;
    std::string text;
};
BERTH_RECORD(BuildLine, sequence, at, text)

/// The disk after a step, kept for the next build that gets that far.
struct Layer {
    std::string key;
    SnapshotId disk;
    std::int64_t disk_mib = 0;
    json::object image_config;     ///< As in an OCI image, if the disk is one.
    std::int64_t storage_mib = 0;  ///< What its step wrote. It shares the rest with the layer before.
    Timestamp made_at = 0;
};
BERTH_RECORD(Layer, key, disk, disk_mib, image_config, storage_mib, made_at)

}  // namespace berth
