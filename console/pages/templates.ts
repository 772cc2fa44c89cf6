// Templates and their releases.
import { all, call, get, isNotFound } from "../api";
import { guarded } from "../dialogs";
import { type Child, h } from "../dom";
import { Filters } from "../filters";
import { mebibytes, size, time } from "../format";
import type { Build, Page, Template } from "../types";
import { actions, badge, button, code, empty, heading, link, live, may, table, type View } from "../widgets";
import { askForBuild, canRepeat, templatePath } from "./build_form";
import { buildList, buildPage } from "./builds";
import { ADMIN, back, digest, intro, muted, section } from "./parts";

const allTemplates = (): Promise<Template[]> => all<Template>("/v1/templates?include_unbuilt=true");

/** A built-in template has no record of its own until its first build. */
async function loadTemplate(name: string): Promise<Template> {
  try {
    return await get<Template>(`/v1/templates/${name}`);
  } catch (error) {
    const unbuilt = isNotFound(error) && (await allTemplates()).find((one) => one.name === name);
    if (unbuilt) return unbuilt;
    throw error;
  }
}

const titleOf = (one: Template, name: Child): Child => [name, one.built_in && [" ", badge("built in")]];

async function askToRebuild(view: View, name: string): Promise<void> {
  const { data } = await get<Page<Build>>(`${templatePath(name)}/builds?limit=1`);
  const newest = data.length > 0 ? await get<Build>(`${ADMIN}/builds/${data[0].job_id}`) : undefined;
  view.signal.throwIfAborted();
  askForBuild(name, newest && canRepeat(newest) ? newest : undefined);
}

function releases({ name, variants, built_in: builtIn, build_progress: progress }: Template): Child {
  if (variants.length > 0) {
    return table(variants, (one) => one.content_hash, {
      Digest: (one) => code(digest(one.content_hash)),
      Tags: (one) => one.tags.join(", "),
      Size: (one) => [size(one.resources), h("small", {}, `${mebibytes(one.resources.disk_mib)} of disk`)],
      Built: (one) => time(one.built_at),
    });
  }
  if (progress) return empty("It is being built", code(progress));
  if (!builtIn) return empty("No release", "No build of it has succeeded.");
  const command = code(`berth create -t ${name}`);
  return empty("Not built yet", "The first sandbox that asks for it builds it, which takes some minutes: ", command);
}

function templatePage(view: View, name: string): Child {
  const render = (one: Template): Child => [
    heading(
      titleOf(one, name),
      may(view, "admin") && !one.built_in && button("New build", () => askToRebuild(view, name), "primary"),
    ),
    one.description && intro(one.description),
    section("Releases"),
    releases(one),
  ];
  return [
    back("templates", "Templates"),
    live(view, () => loadTemplate(name), render).element,
    may(view, "admin") && name !== "base" && [section("Builds"), buildList(view, name)],
  ];
}

function templateList(view: View): Child {
  const remove = (one: Template): Promise<void> => call("DELETE", templatePath(one.name)).then(list.refresh);
  const mayRemove = (one: Template): boolean =>
    may(view, "admin") && one.name !== "base" && (!one.built_in || one.variants.length > 0);
  const render = (templates: Template[]): Child =>
    table(templates, (one) => one.name, {
      Template: (one) => [titleOf(one, link(`templates/${one.name}`, one.name)), h("small", {}, one.description)],
      Releases: (one) => one.variants.length || muted(one.built_in ? "Not built yet" : "None"),
      Tags: (one) => one.variants.flatMap((release) => release.tags).join(", "),
      ...(templates.some(mayRemove) && {
        Actions: (one: Template) =>
          mayRemove(one) &&
          actions(
            guarded("Delete", one.name, "Its releases go. Sandboxes made from it are not affected.", () => remove(one)),
          ),
      }),
    });
  const list = live(view, allTemplates, render);
  return list.element;
}

export function templatesPage(view: View, [name, job]: string[]): Child {
  if (name) return job ? buildPage(view, name, job) : templatePage(view, name);
  if (!may(view, "admin")) return [heading("Templates"), templateList(view)];
  const showsBuilds = new Filters(view, () => undefined).get("tab") === "builds";
  const tab = (path: string, title: string, current: boolean): Child =>
    h("a", { href: `#/${path}`, "aria-current": current && "page" }, title);
  return [
    heading(
      "Templates",
      button("New template", () => askForBuild(), "primary"),
    ),
    h(
      "nav",
      { class: "tabs", "aria-label": "Tabs" },
      tab("templates", "All templates", !showsBuilds),
      tab("templates?tab=builds", "Builds", showsBuilds),
    ),
    showsBuilds ? buildList(view) : templateList(view),
  ];
}
