// The sandbox's family as a tree, with the snapshots that it can go back to: its own and its ancestors'.
import { all, get } from "../api";
import { type Child, h } from "../dom";
import { short, time } from "../format";
import type { Page, Sandbox, Snapshot } from "../types";
import { actions, badge, button, live, may, type View } from "../widgets";
import { sandboxesById, sandboxLink, stateOf } from "./lifecycle";
import { askForSnapshot, askToRollBack, kindOf, labelOf, snapshotButtons } from "./snapshots";

const MOST_SHOWN = 200;

interface Member {
  id: string;
  /** Absent if it has been deleted. */
  sandbox?: Sandbox;
  snapshots: Snapshot[];
  children: Member[];
}

/** Who came from whom. The API cannot list a sandbox's children, so this reads every sandbox once, and then the new ones. */
class Kinship {
  private readonly parents = new Map<string, string>();
  private readonly existing = new Set<string>();

  constructor(private readonly view: View) {}

  add({ id, parent_id: parent, ancestor_ids: ancestors = [] }: Sandbox): void {
    const line = ancestors.length > 0 ? [id, ...ancestors] : [id, ...(parent ? [parent] : [])];
    for (let at = 1; at < line.length; ++at)
      if (!this.parents.has(line[at - 1])) this.parents.set(line[at - 1], line[at]);
    this.existing.add(id);
  }

  async update(): Promise<void> {
    const { data, next_cursor: more } = await get<Page<Sandbox>>("/v1/sandboxes?limit=20", this.view);
    const hasGap = more && !data.some((one) => this.existing.has(one.id));
    for (const sandbox of hasGap ? await all<Sandbox>("/v1/sandboxes", this.view) : data) this.add(sandbox);
  }

  /** The sandbox and those above it, the nearest first. */
  line(id: string): string[] {
    const parent = this.parents.get(id);
    return parent ? [id, ...this.line(parent)] : [id];
  }

  /** Newest first, which is the order of ids. */
  relatives(id: string): string[] {
    const root = this.line(id).at(-1);
    return [...this.existing]
      .filter((one) => this.line(one).at(-1) === root)
      .sort()
      .reverse();
  }

  forget(id: string): void {
    this.existing.delete(id);
  }
}

interface Family {
  root: Member;
  self?: Sandbox;
  omitted: number;
}

async function loadFamily(view: View, kinship: Kinship, sandbox: Sandbox): Promise<Family> {
  await kinship.update();
  kinship.add(sandbox);
  const relatives = kinship.relatives(sandbox.id);
  const lines = [sandbox.id, ...relatives.slice(0, MOST_SHOWN)].map((id) => kinship.line(id));
  const owners = [sandbox.id, ...(sandbox.ancestor_ids ?? [])];
  const [found, ...snapshots] = await Promise.all([
    sandboxesById(lines.flat(), view),
    ...owners.map((id) => all<Snapshot>(`/v1/snapshots?sandbox_id=${id}`, view)),
  ]);
  for (const [id] of lines) if (!found[id]) kinship.forget(id);
  const shown = new Set(lines.filter(([id]) => found[id] || id === sandbox.id).flat());
  const member = (id: string): Member => ({
    id,
    sandbox: found[id],
    snapshots: snapshots[owners.indexOf(id)]?.reverse() ?? [],
    children: [...shown]
      .filter((one) => kinship.line(one)[1] === id)
      .sort()
      .map(member),
  });
  const root = member(lines[0].at(-1) ?? sandbox.id);
  return { root, self: found[sandbox.id], omitted: relatives.slice(MOST_SHOWN).filter((id) => !shown.has(id)).length };
}

export function historyTab(view: View, sandbox: Sandbox): Child {
  const snapshotItem = (snapshot: Snapshot, self?: Sandbox): Child => {
    const usable = snapshot.state === "ready" && may(view, "member");
    const row = [
      h("span", {}, labelOf(snapshot)),
      h("small", {}, `${kindOf(snapshot)} snapshot, ${time(snapshot.created_at)}`),
      snapshot.state !== "ready" && [badge(snapshot.state), h("small", {}, snapshot.failure_reason)],
      actions(
        usable && self && button("Roll back", () => askToRollBack(self, snapshot, tree.refresh)),
        snapshotButtons(view, snapshot, tree.refresh),
      ),
    ];
    return h("li", { "data-key": snapshot.id }, h("div", { class: "snapshot" }, row));
  };
  const memberItem = ({ id, sandbox: one, snapshots, children }: Member, self?: Sandbox): Child => {
    const row = one
      ? [
          h("strong", {}, sandboxLink(one)),
          badge(stateOf(one)),
          h("small", {}, id === sandbox.id ? "this sandbox" : time(one.created_at)),
        ]
      : [h("strong", {}, short(id)), badge("deleted")];
    const branches = [
      ...snapshots.map((each) => snapshotItem(each, self)),
      ...children.map((each) => memberItem(each, self)),
    ];
    return h("li", { "data-key": id }, h("div", {}, row), branches.length > 0 && h("ul", {}, branches));
  };
  const render = ({ root, self, omitted }: Family): Child => [
    h("ul", { class: "tree" }, memberItem(root, self)),
    omitted > 0 && h("p", { class: "muted" }, `${omitted} older relatives are not shown.`),
  ];
  const kinship = new Kinship(view);
  const tree = live(view, () => loadFamily(view, kinship, sandbox), render);
  const take = may(view, "member") && button("Take a snapshot", () => askForSnapshot(view, sandbox.id, tree.refresh));
  const advice = h(
    "span",
    { class: "muted" },
    "Forks hang below their parent. The sandbox can roll back to any snapshot shown.",
  );
  return [h("div", { class: "actions bar" }, take, advice), tree.element];
}
