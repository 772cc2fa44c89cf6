// All of the organization's snapshots, also those whose sandbox has been deleted.
import { get } from "../api";
import { type Child, h } from "../dom";
import { Filters } from "../filters";
import { sentence, short, size, time } from "../format";
import { nameOf, sandboxesById } from "../sandbox/lifecycle";
import { kindOf, labelOf, snapshotButtons } from "../sandbox/snapshots";
import type { Page, Snapshot } from "../types";
import { actions, badge, button, empty, heading, link, live, table, type View } from "../widgets";

interface Listed extends Page<Snapshot> {
  /** By id, for the sandboxes that still exist. */
  names: Record<string, string | undefined>;
  query: string;
}

export function snapshotsPage(view: View): Child {
  const filters = new Filters(view, () => list.refresh());
  async function load(): Promise<Listed> {
    const query = filters.query("search", "cursor");
    const page = await get<Page<Snapshot>>(`/v1/snapshots?limit=50&${query}`, view);
    const sandboxes = await sandboxesById(
      page.data.map((one) => one.sandbox_id),
      view,
    );
    const names = Object.fromEntries(Object.entries(sandboxes).map(([id, one]) => [id, one && nameOf(one)]));
    return { ...page, names, query };
  }
  const nothing = (query: string): Child =>
    query
      ? empty(
          "No snapshot matches",
          button("Show all", () => filters.set({ search: "" })),
        )
      : empty(
          "No snapshots",
          "Take one on a sandbox's Snapshots tab. It outlives the sandbox, and new ones can start from it.",
        );
  const render = ({ data, next_cursor: next, names, query }: Listed): Child => [
    data.length === 0
      ? nothing(query)
      : table(data, (one) => one.id, {
          Snapshot: (one) => [labelOf(one), one.label && h("small", {}, short(one.id))],
          Sandbox: ({ sandbox_id: id, sandbox_name: name }) =>
            names[id] ? link(`sandboxes/${id}/snapshots`, names[id]) : [name ?? short(id), " ", badge("deleted")],
          Type: (one) => [
            sentence(kindOf(one)),
            one.state !== "ready" && [" ", badge(one.state), h("small", {}, one.failure_reason)],
          ],
          Template: (one) => [one.template, h("small", { class: "nowrap" }, size(one.resources))],
          Created: (one) => time(one.created_at),
          Actions: (one) => actions(snapshotButtons(view, one, list.refresh)),
        }),
    filters.pager(next),
  ];
  const list = live(view, load, render);
  const search = filters.search("search", "Search", "Search by label, id or sandbox");
  return [heading("Snapshots"), h("div", { class: "actions bar" }, search), list.element];
}
