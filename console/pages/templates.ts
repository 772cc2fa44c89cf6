// Templates, their releases, and their builds with logs.
import { all, call, get, stream } from "../api";
import { ask, guarded } from "../dialogs";
import { type Child, h } from "../dom";
import { parseRules, short, size, time } from "../format";
import type { Build, Page, Template } from "../types";
import {
  actions,
  badge,
  button,
  code,
  empty,
  facts,
  heading,
  link,
  live,
  may,
  problem,
  table,
  type View,
} from "../widgets";

const adminPath = (name: string): string => `/admin/api/v1/templates/${encodeURIComponent(name)}`;
const back = (path: string, title: string): Child => h("p", { class: "back" }, link(path, `← ${title}`));

function askForBuild(known = ""): void {
  ask({
    title: "Build a template",
    fields: {
      name: { label: "Name", value: known, attributes: { required: true } },
      dockerfile: {
        label: "Dockerfile",
        lines: 8,
        value: "FROM base\nRUN echo hello >/etc/motd\n",
        help: "To COPY files of yours, use berth template build.",
      },
      allow: { label: "Hosts that its steps may reach" },
    },
    verb: "Build",
    async submit({ name, dockerfile, allow }) {
      const policy = allow.trim() ? { egress: { default_action: "deny", allow: parseRules(allow) } } : null;
      const build = await call<Build>("POST", `${adminPath(name.trim())}/builds`, {
        dockerfile,
        network_policy: policy,
      });
      location.hash = `#/templates/${name.trim()}/${build.job_id}`;
    },
  });
}

function buildPage(view: View, name: string, job: string): Child {
  const path = `${adminPath(name)}/builds/${job}`;
  const log = h("pre", { class: "log", tabindex: 0, "aria-label": "Build log" });
  const render = (build: Build): Child => [
    heading(
      [`Build ${short(job)} `, badge(build.state)],
      ["pending", "running"].includes(build.state) && button("Cancel", () => call("POST", `${path}:cancel`)),
    ),
    build.error && problem(build.error),
    facts({ Started: time(build.created_at), Steps: `${build.steps_run} run, ${build.steps_cached} cached` }),
  ];
  const take = ({ text }: { text?: string }): void => {
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    if (text !== undefined) log.append(`${text}\n`);
    if (atEnd) log.scrollTop = log.scrollHeight;
  };
  stream(`${path}/logs`, take, view).catch((error: unknown) => log.after(problem(error)));
  return [back(`templates/${name}`, name), live(view, () => get<Build>(path), render, 1500).element, log];
}

function templatePage(view: View, name: string): Child {
  const releases = ({ variants }: Template): Child =>
    variants.length === 0
      ? empty("No release", "No build of it has succeeded.")
      : table(variants, (one) => one.content_hash, {
          Digest: (one) => code(one.content_hash.replace("sha256:", "").slice(0, 12)),
          Tags: (one) => one.tags.join(", "),
          Size: (one) => size(one.resources),
          Built: (one) => time(one.built_at),
        });
  const builds = ({ data }: Page<Build>): Child =>
    data.length === 0
      ? h("p", { class: "muted" }, "None.")
      : table(data, (one) => one.job_id, {
          Build: (one) => link(`templates/${name}/${one.job_id}`, short(one.job_id)),
          State: (one) => badge(one.state),
          Started: (one) => time(one.created_at),
          Error: (one) => one.error,
        });
  const editable = may(view, "admin") && name !== "base";
  return [
    back("templates", "Templates"),
    heading(name, editable && button("New build", () => askForBuild(name), "primary")),
    h("h2", {}, "Releases"),
    live(view, () => get<Template>(`/v1/templates/${name}`), releases).element,
    editable && [
      h("h2", {}, "Builds"),
      live(view, () => get<Page<Build>>(`${adminPath(name)}/builds`), builds).element,
    ],
  ];
}

export function templatesPage(view: View, [name, job]: string[]): Child {
  if (name) return job ? buildPage(view, name, job) : templatePage(view, name);
  const remove = (one: Template): Promise<void> => call("DELETE", adminPath(one.name)).then(list.refresh);
  const render = (templates: Template[]): Child =>
    table(templates, (one) => one.name, {
      Template: (one) => [link(`templates/${one.name}`, one.name), h("small", {}, one.description)],
      Releases: (one) => one.variants.length,
      Tags: (one) => one.variants.flatMap((release) => release.tags).join(", "),
      Actions: (one) =>
        may(view, "admin") &&
        one.name !== "base" &&
        actions(
          guarded("Delete", one.name, "Its releases go. Sandboxes made from it are not affected.", () => remove(one)),
        ),
    });
  const list = live(view, () => all<Template>("/v1/templates"), render);
  return [
    heading("Templates", may(view, "admin") && button("New template", () => askForBuild(), "primary")),
    list.element,
  ];
}
