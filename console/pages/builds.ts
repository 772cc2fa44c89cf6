// Builds: their list, and one with its log.
import { ApiError, call, get, sleep, stream } from "../api";
import { guarded } from "../dialogs";
import { type Child, fill, h } from "../dom";
import { Filters } from "../filters";
import { short, time } from "../format";
import type { Build, BuildLine, Page } from "../types";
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
  messageOf,
  problem,
  table,
  type View,
} from "../widgets";
import { askForBuild, buildPath, canRepeat, templatePath } from "./build_form";
import { ADMIN, back, digest, notice, section } from "./parts";

const isUnderWay = (build: Build): boolean => build.state === "pending" || build.state === "running";

const cancelButton = (build: Build, refresh: () => unknown): Child =>
  isUnderWay(build) &&
  guarded("Cancel build", short(build.job_id), "The steps that it has finished stay cached for the next build.", () =>
    call("POST", `${buildPath(build)}:cancel`).then(refresh),
  );

/** Those of one template, or of all. */
export function buildList(view: View, template?: string): Child {
  const filters = new Filters(view, () => list.refresh());
  const load = async (): Promise<[Page<Build>, string]> => {
    const cursor = filters.get("cursor");
    const query = new URLSearchParams({ limit: "25", ...(template && { template }), ...(cursor && { cursor }) });
    return [await get<Page<Build>>(`${ADMIN}/builds?${query.toString()}`), cursor];
  };
  const render = ([{ data, next_cursor: next }]: [Page<Build>, string]): Child => [
    data.length === 0
      ? empty("No builds", "A build is listed for 30 days.")
      : table(data, (one) => one.job_id, {
          Build: (one) => link(`templates/${one.template_name}/${one.job_id}`, short(one.job_id)),
          ...(!template && { Template: (one: Build) => one.template_name }),
          State: (one) => badge(one.state),
          Started: (one) => time(one.created_at),
          Outcome: (one) =>
            one.content_hash ? code(digest(one.content_hash)) : h("small", { class: "brief" }, one.error),
          ...(data.some(isUnderWay) && {
            Actions: (one: Build) => isUnderWay(one) && actions(cancelButton(one, list.refresh)),
          }),
        }),
    filters.pager(next),
  ];
  const list = live(view, load, render);
  return list.element;
}

/** After a cut, it asks for what follows the last line that it has. */
function followLog(view: View, path: string): Child {
  const log = h("pre", { class: "log", tabindex: 0, "aria-label": "Build log" });
  const trouble = h("div", { role: "status" });
  let last = 0;
  let ended = false;
  let unshown = "";
  // Each look at the scroll position lays the whole log out, so lines are added in batches.
  function show(): void {
    const atEnd = log.scrollTop + log.clientHeight >= log.scrollHeight - 8;
    log.append(unshown);
    unshown = "";
    if (atEnd) log.scrollTop = log.scrollHeight;
  }
  function take(event: ({ type: "log" } & BuildLine) | { type: "ended" }): void {
    fill(trouble);
    ended = event.type === "ended";
    if (event.type !== "log") return;
    if (!unshown) setTimeout(show, 50);
    unshown += `${event.text}\n`;
    last = event.seq;
  }
  async function follow(): Promise<void> {
    while (!view.signal.aborted) {
      try {
        await stream(`${path}/logs`, take, { signal: view.signal, headers: { "Last-Event-ID": String(last) } });
      } catch (error) {
        if (error instanceof ApiError && !error.transient) return fill(trouble, problem(error));
      }
      if (ended) return;
      fill(trouble, notice("The log was cut off. It goes on from here once the server answers."));
      await sleep(1000);
    }
  }
  void follow();
  return [log, trouble];
}

export function buildPage(view: View, name: string, job: string): Child {
  const path = `${templatePath(name)}/builds/${job}`;
  const source = h("div");
  const render = (build: Build): Child => {
    if (build.source && !source.hasChildNodes()) {
      const title = build.source_type === "dockerfile" ? "Dockerfile" : "Steps";
      fill(source, section(title), h("pre", { tabindex: 0, "aria-label": `Its ${title}` }, build.source));
    }
    const again = (): void => askForBuild(name, build);
    return [
      heading(
        [`Build ${short(job)} `, badge(build.state)],
        cancelButton(build, top.refresh),
        canRepeat(build) && build.state === "failed" && button("Correct and rebuild", again, "primary"),
        canRepeat(build) && build.state === "succeeded" && button("Build again", again),
      ),
      build.error && h("p", { class: "problem", role: "alert" }, messageOf(build.error)),
      facts({
        Started: time(build.created_at),
        Steps: `${build.steps_run} run, ${build.steps_cached} cached`,
        ...(build.content_hash && { Release: code(digest(build.content_hash)) }),
        Network: link(`egress?sandbox=${build.sandbox_id}`, "What its steps tried to reach"),
      }),
    ];
  };
  const top = live(view, () => get<Build>(path), render, 1500);
  return [back(`templates/${name}`, name), top.element, section("Log"), followLog(view, path), source];
}
