// The list of sandboxes. The server searches and pages it, so its size does not matter.
import { get, sleep, stream } from "../api";
import { type Child, h } from "../dom";
import type { Choice } from "../fields";
import { Filters } from "../filters";
import { sentence, short, size, time } from "../format";
import { askForSandbox } from "../sandbox/create";
import { lifecycleButtons, listPath, sandboxLink, stateOf } from "../sandbox/lifecycle";
import { sandboxPage } from "../sandbox/page";
import { Selection } from "../sandbox/selection";
import type { Event as Change, Page, Sandbox } from "../types";
import { actions, badge, button, code, empty, heading, live, may, table, type View } from "../widgets";

const states: Choice[] = [
  ["", "Any state"],
  ...["running", "paused", "suspended", "stopped", "failed"].map((state): Choice => [state, sentence(state)]),
];

/** Calls `refresh` soon after any sandbox has changed its state, one call at a time. */
async function followChanges(view: View, seen: (change: Change) => void, refresh: () => Promise<void>): Promise<void> {
  let queue = Promise.resolve();
  let due = false;
  const schedule = (): void => {
    if (!due) queue = queue.then(() => sleep(200)).then(() => ((due = false), refresh()));
    due = true;
  };
  for (; !view.signal.aborted; await sleep(2000)) {
    if (document.hidden) continue;
    // A browser has only six connections to a server, so a tab in the background gives its stream up.
    const hiding = new AbortController();
    const signal = AbortSignal.any([view.signal, hiding.signal]);
    document.addEventListener("visibilitychange", () => hiding.abort(), { signal });
    const take = (change: Change): void => (seen(change), schedule());
    await stream("/v1/events", take, { signal, opened: schedule }).catch(() => undefined);
    hiding.abort();
  }
}

function metadataOf({ metadata }: Sandbox): Child {
  const pairs = Object.entries(metadata).map((pair) => pair.join("="));
  const tags = pairs.slice(0, 3).map((pair) => h("code", { class: "tag", title: pair }, pair));
  return (
    pairs.length > 0 && h("div", { class: "tags" }, tags, pairs.length > 3 && h("small", {}, `+${pairs.length - 3}`))
  );
}

function listPage(view: View): Child {
  const filtered = (): string => `/v1/sandboxes?${filters.query("search", "state")}`;
  const selection = may(view, "member") ? new Selection(view, filtered) : null;
  const filters = new Filters(view, () => {
    // What a new filter hides must not be deleted along with what it shows.
    if (filtered() !== lastFiltered) selection?.clear();
    lastFiltered = filtered();
    listPath.remember();
    return list.refresh();
  });
  let lastFiltered = filtered();
  const load = async (): Promise<[Page<Sandbox>, string]> => {
    const query = filters.query("search", "state", "cursor");
    return [await get<Page<Sandbox>>(`/v1/sandboxes?limit=50&${query}`, view), query];
  };
  const nothing = (query: string): Child =>
    query
      ? empty(
          "No sandbox matches",
          button("Show all", () => filters.set({ search: "", state: "" })),
        )
      : empty(
          "No sandboxes",
          may(view, "member") && ["Make one here, or with ", code("berth create"), ". It appears at once."],
        );
  const render = ([{ data, next_cursor: next }, query]: [Page<Sandbox>, string]): Child => {
    selection?.show(data, Boolean(next || filters.get("cursor")));
    const rows = table(data, (one) => one.id, {
      Sandbox: (one) =>
        h(
          "div",
          { class: "selectable" },
          selection?.checkbox(one),
          h("div", {}, sandboxLink(one), one.name && h("small", {}, short(one.id)), metadataOf(one)),
        ),
      State: (one) => badge(stateOf(one)),
      Template: (one) => one.template,
      Size: (one) => size(one.effective_resources),
      Created: (one) => time(one.created_at),
      Actions: (one) => actions(lifecycleButtons(view, one, list.refresh)),
    });
    return [data.length === 0 ? nothing(query) : rows, filters.pager(next)];
  };
  const list = live(view, load, render, 10000);
  listPath.remember();
  void followChanges(
    view,
    (change) => change.state === "deleted" && selection?.forget(change.sandbox_id),
    list.refresh,
  );
  return [
    heading("Sandboxes", may(view, "member") && button("New sandbox", () => askForSandbox(view), "primary")),
    h(
      "div",
      { class: "actions bar" },
      filters.search("search", "Search", "Search by name, id, metadata or key=value"),
      filters.select("state", "State", states),
    ),
    selection?.element,
    list.element,
  ];
}

export const sandboxesPage = (view: View, [id, tab]: string[]): Child =>
  id ? sandboxPage(view, id, tab) : listPage(view);
