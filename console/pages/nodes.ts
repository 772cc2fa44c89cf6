// The workers.
import { call, get } from "../api";
import { guarded } from "../dialogs";
import { type Child, h } from "../dom";
import { mebibytes } from "../format";
import type { Node as Worker } from "../types";
import { actions, badge, button, code, empty, heading, live, table, type View } from "../widgets";

export function nodesPage(view: View): Child {
  const controls = (node: Worker): Child => {
    const steer = (verb: string) => (): Promise<void> =>
      call("POST", `/admin/api/v1/nodes/${node.id}:${verb}`).then(list.refresh);
    return actions(
      node.cordoned ? button("Uncordon", steer("uncordon")) : button("Cordon", steer("cordon")),
      node.drain_mode
        ? button("Undrain", steer("undrain"))
        : guarded("Drain", node.name, "Its sandboxes move to other workers.", steer("drain")),
    );
  };
  const render = (nodes: Worker[]): Child => [
    nodes.length === 0
      ? empty("No workers", "Start one with ", code("berth serve --role worker"), ".")
      : table(nodes, (one) => one.id, {
          Node: (one) => [one.name, h("small", {}, one.version)],
          State: (one) => badge(one.state),
          Runtime: (one) => [one.runtime, h("small", {}, one.accelerator)],
          Sandboxes: (one) => one.sandboxes,
          "Memory promised": (one) => [
            h("progress", { value: one.committed_memory_mib, max: one.memory_mib || 1 }),
            `${mebibytes(one.committed_memory_mib)} of ${mebibytes(one.memory_mib)}`,
          ],
          // A single server is its own only node, and has nowhere to move anything.
          Actions: (one) => one.id !== "local" && one.state !== "terminated" && controls(one),
        }),
    nodes.some((one) => one.accelerator === "emulated") &&
      h("p", { class: "notice" }, "Emulation is slow, and is not a security boundary. Use KVM for untrusted code."),
  ];
  const list = live(view, () => get<Worker[]>("/admin/api/v1/nodes"), render);
  return [heading("Nodes"), list.element];
}
