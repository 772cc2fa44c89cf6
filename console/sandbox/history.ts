// The sandbox's family as a tree: those that it came from and gave rise to, each with its snapshots.
import { all, call, perform } from "../api";
import { ask, guarded } from "../dialogs";
import { type Child, h } from "../dom";
import { short, time } from "../format";
import type { Sandbox, Snapshot } from "../types";
import { actions, badge, button, live, may, toast, type View } from "../widgets";
import { pathOf, sandboxLink } from "./lifecycle";

interface Member {
  id: string;
  /** Absent if it has been deleted. */
  sandbox?: Sandbox;
  snapshots: Snapshot[];
  children: Member[];
}

async function loadFamily(id: string): Promise<Member> {
  const [sandboxes, snapshots] = await Promise.all([all<Sandbox>("/v1/sandboxes"), all<Snapshot>("/v1/snapshots")]);
  const members = new Map<string, Member>();
  const member = (of: string): Member =>
    members.get(of) ?? (members.set(of, { id: of, snapshots: [], children: [] }), member(of));
  for (const sandbox of sandboxes.reverse()) {
    member(sandbox.id).sandbox = sandbox;
    if (sandbox.parent_id) member(sandbox.parent_id).children.push(member(sandbox.id));
  }
  for (const snapshot of snapshots.reverse()) member(snapshot.sandbox_id).snapshots.push(snapshot);
  let root = member(id);
  while (root.sandbox?.parent_id) root = member(root.sandbox.parent_id);
  return root;
}

export function historyTab(view: View, { id }: Sandbox): Child {
  const snapshotItem = (snapshot: Snapshot): Child => {
    const name = snapshot.label ?? short(snapshot.id);
    const usable = snapshot.state === "ready" && may(view, "member");
    const rollBack = async (): Promise<void> => {
      await perform("POST", `${pathOf(id)}:rollback`, { snapshot_name: snapshot.id, auto_restart: true });
      toast(`Rolled back to ${name}.`);
    };
    const start = (): Promise<void> => perform("POST", "/v1/sandboxes", { snapshot: snapshot.id }).then(tree.refresh);
    const remove = (): Promise<void> => call("DELETE", `/v1/snapshots/${snapshot.id}`).then(tree.refresh);
    const about = `${snapshot.retention_tier === "periodic" ? "periodic " : ""}${snapshot.snapshot_type} snapshot, ${time(snapshot.created_at)}`;
    const controls = actions(
      usable &&
        snapshot.sandbox_id === id &&
        guarded("Roll back", `to ${name}`, "What the sandbox has done since then is lost.", rollBack),
      usable && button("New sandbox", start),
      may(view, "member") && guarded("Delete", name, "Sandboxes that started from it are not affected.", remove),
    );
    const row = [
      h("span", {}, name),
      h("small", {}, about),
      snapshot.state !== "ready" && badge(snapshot.state),
      controls,
    ];
    return h("li", { "data-key": snapshot.id }, h("div", { class: "snapshot" }, row));
  };
  const memberItem = (member: Member): Child => {
    const { sandbox } = member;
    const row = sandbox
      ? [
          h("strong", {}, sandboxLink(sandbox)),
          badge(sandbox.state),
          h("small", {}, member.id === id ? "this sandbox" : time(sandbox.created_at)),
        ]
      : [h("strong", {}, short(member.id)), badge("deleted")];
    const branches = [...member.snapshots.map(snapshotItem), ...member.children.map(memberItem)];
    return h("li", { "data-key": member.id }, h("div", {}, row), branches.length > 0 && h("ul", {}, branches));
  };
  const tree = live(
    view,
    () => loadFamily(id),
    (root) => h("ul", { class: "tree" }, memberItem(root)),
  );
  const take = (): void =>
    ask({
      title: "Take a snapshot",
      fields: {
        label: { label: "Label" },
        type: { label: "Type", choices: ["full", "disk"], help: "A full one has the running processes too." },
      },
      verb: "Take",
      submit: ({ label, type }) =>
        perform("POST", `${pathOf(id)}/snapshots`, { type, label: label.trim() || null }).then(tree.refresh),
    });
  const advice = h("span", { class: "muted" }, "Forks, and sandboxes made from a snapshot, hang below their parent.");
  return [
    h("div", { class: "actions bar" }, may(view, "member") && button("Take a snapshot", take), advice),
    tree.element,
  ];
}
