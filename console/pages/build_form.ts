// The form that builds a template: a new one, or one again from an earlier build's source and settings.
import { call } from "../api";
import { ask, type Field, FieldError, parsed, undoable } from "../dialogs";
import { fromLines, toLines } from "../network/rules";
import type { Build, BuildRequest, NetworkPolicy, Recipe } from "../types";
import { ADMIN, checkedName, conflictIn, wholeNumber } from "./parts";

const MIB = 2 ** 20;

export const templatePath = (name: string): string => `${ADMIN}/templates/${encodeURIComponent(name)}`;

export const buildPath = (build: Build): string => `${templatePath(build.template_name)}/builds/${build.job_id}`;

/** A build through E2B's API has steps that only that API takes. */
export const canRepeat = (build: Build): boolean =>
  build.source_type === "dockerfile" || build.source_type === "recipe";

const settingNames: Record<string, string> = {
  build_config: "size",
  context: "uploaded files (for a day)",
  egress_profiles: "profiles",
  publish_tags: "tags",
};

function noteOn(settings: BuildRequest): string {
  const kept = Object.entries(settings)
    .filter(([name, value]) => value !== null && name !== "network_policy")
    .map(([name]) => settingNames[name] ?? name.replace("_", " "));
  return [
    kept.length > 0 ? `It keeps the earlier build's ${new Intl.ListFormat("en").format(kept)}.` : "",
    "registry_auth" in settings ? "That build's registry logins were not stored, so a private image will fail." : "",
  ].join(" ");
}

const hostsOf = (policy?: NetworkPolicy): string =>
  [policy?.egress.default_action === "allow" && "*", toLines(policy?.egress.allow)].filter(Boolean).join("\n");

function policyOf(text: string, earlier?: NetworkPolicy): NetworkPolicy | undefined {
  if (text.trim() === hostsOf(earlier)) return earlier;
  const rules = text.replace(/^\s*\*\s*$/gm, "");
  const allow = fromLines(rules, earlier?.egress.allow);
  return { ...earlier, egress: { ...earlier?.egress, default_action: rules === text ? "deny" : "allow", allow } };
}

function argumentsOf(text: string): Record<string, string> {
  const lines = text.split(/\r?\n/).filter((line) => line.trim());
  if (lines.some((line) => !line.includes("="))) throw new Error("each line has to be NAME=VALUE");
  return Object.fromEntries(lines.map((line) => [line.split("=")[0].trim(), line.slice(line.indexOf("=") + 1)]));
}

function sourceField(earlier?: Build): Field {
  const common = { lines: 9, attributes: { required: true, wrap: "off" } };
  if (earlier?.source_type === "recipe") {
    const value = JSON.stringify(JSON.parse(earlier.source ?? "{}"), null, 2);
    return { ...common, label: "Recipe", value, api: ["recipe"] };
  }
  return {
    ...common,
    label: "Dockerfile",
    value: earlier?.source ?? "FROM base\nRUN echo hello >/etc/motd\n",
    api: ["dockerfile", "Dockerfile"],
    help: "To COPY files of yours, use berth template build.",
  };
}

function requestOf(given: Record<"dockerfile" | "allow" | "memory" | "args", string>, earlier?: Build): BuildRequest {
  const request: BuildRequest = { ...earlier?.settings };
  if (earlier?.source_type === "recipe")
    request.recipe = parsed("dockerfile", () => JSON.parse(given.dockerfile) as Recipe);
  else request.dockerfile = given.dockerfile;
  // An upload expires, and so must not stand in the way of a build that has no use for it.
  if (!/^\s*(ONBUILD\s+)?(COPY|ADD)\s|--mount/im.test(given.dockerfile)) delete request.context;
  const shape = request.build_config ?? request.recipe?.build_config;
  if (given.memory || request.build_config)
    request.build_config = { ...shape, memory_bytes: given.memory ? Number(given.memory) * MIB : undefined };
  request.network_policy = parsed("allow", () => policyOf(given.allow, request.network_policy));
  request.build_args = parsed("args", () => argumentsOf(given.args));
  return request;
}

async function undo(build: Build, isNew: boolean): Promise<void> {
  const options = { headers: { Prefer: "wait=60" } };
  const ended = await call<Build>("POST", `${buildPath(build)}:cancel`, undefined, options);
  if (isNew) await call("DELETE", templatePath(build.template_name));
  else if (ended.state === "succeeded") throw new Error(`the build has made a release of ${build.template_name}`);
}

/** Without `existing` it makes a new template, and the server refuses a name that is in use. */
export function askForBuild(existing?: string, earlier?: Build): void {
  const settings: BuildRequest = earlier?.settings ?? {};
  const memory = settings.build_config?.memory_bytes;
  ask({
    title: existing ? `Build ${existing} again` : "New template",
    text: noteOn(settings).trim(),
    fields: {
      name: { label: "Name", attributes: { required: true, maxlength: 255 }, when: () => !existing },
      dockerfile: sourceField(earlier),
      allow: {
        label: "Hosts that its steps may reach",
        lines: 2,
        value: hostsOf(settings.network_policy),
        api: ["network_policy"],
        help: "One to a line, such as example.com or *.example.com. * allows any.",
      },
      args: {
        label: "Build arguments",
        lines: 2,
        api: ["build_args"],
        help: "The earlier build had some, which were not stored. Give them again as NAME=VALUE, one to a line.",
        when: () => "build_args" in settings,
      },
      memory: {
        label: "Memory, in MiB",
        value: memory ? String(Math.ceil(memory / MIB)) : "",
        api: ["memory_mib", "memory_bytes"],
        help: "For the build, and the default of its sandboxes.",
        attributes: wholeNumber(256, "As in what it starts from"),
      },
    },
    verb: "Build",
    async submit(given, signal) {
      const name = existing ?? checkedName(given.name);
      if (name === "base" || name === "seed") throw new FieldError("name", `The template ${name} comes with Berth`);
      const path = `${templatePath(name)}/builds?if_absent=${String(!existing)}`;
      const start = (): Promise<Build> => call<Build>("POST", path, requestOf(given, earlier));
      const build = await undoable(
        signal,
        existing ? start : () => start().catch(conflictIn("name", ". Choose another name, or build it from its page.")),
        (made) => undo(made, !existing),
      );
      location.hash = `#/templates/${name}/${build.job_id}`;
    },
  });
}
