// The workers.
import { call, get } from "../api";
import { ask } from "../dialogs";
import { type Child, h } from "../dom";
import { mebibytes, time } from "../format";
import type { Node as Worker } from "../types";
import { actions, badge, button, code, empty, heading, live, table, type View } from "../widgets";
import { ADMIN, gauge, intro, notice } from "./parts";

function memory({ memory_mib: whole, committed_memory_mib: committed, pooled_memory_mib: pooled = 0 }: Worker): Child {
  return [
    gauge(whole, committed, pooled),
    `${mebibytes(committed + pooled)} of ${mebibytes(whole)}`,
    h("small", {}, `${mebibytes(committed)} for sandboxes and builds, ${mebibytes(pooled)} for warm pools`),
  ];
}

function controls(node: Worker, refresh: () => unknown): Child {
  const steer = (verb: string, body?: object): Promise<unknown> =>
    call("POST", `${ADMIN}/nodes/${node.id}:${verb}`, body).then(refresh);
  const drain = (): void =>
    ask({
      title: `Drain ${node.name}?`,
      text: "Its sandboxes move to other workers, and it gets no new ones. One that finds no room stays suspended.",
      fields: {
        force: { label: "Stop a sandbox that cannot be suspended", help: "It loses its memory.", checkbox: true },
      },
      verb: "Drain",
      dangerous: true,
      submit: ({ force }) => steer("drain", { mode: force ? "forced" : "gentle" }),
    });
  return actions(
    node.cordoned ? button("Uncordon", () => steer("uncordon")) : button("Cordon", () => steer("cordon")),
    node.drain_mode ? button("Undrain", () => steer("undrain")) : button("Drain", drain, "danger"),
  );
}

export function nodesPage(view: View): Child {
  // A single server is its own only node, and has nowhere to move anything.
  const isRemote = (node: Worker): boolean => node.id !== "local";
  const render = (nodes: Worker[]): Child => [
    nodes.some(isRemote) &&
      intro("A cordoned worker gets no new VMs. A drain also moves its sandboxes to the other workers."),
    nodes.length === 0
      ? empty("No workers", "Start one with ", code("berth serve --role worker"), ".")
      : table(nodes, (one) => one.id, {
          Node: (one) => [one.name, h("small", {}, one.version)],
          State: (one) => [
            badge(one.state),
            one.cordoned && one.state !== "cordoned" && h("small", {}, "and cordoned"),
            ["unreachable", "lost"].includes(one.state) && h("small", {}, `seen ${time(one.last_seen_at ?? null)}`),
          ],
          Runtime: (one) => [one.runtime, h("small", {}, one.accelerator)],
          Sandboxes: (one) => one.sandboxes,
          Memory: memory,
          ...(nodes.some(isRemote) && {
            Actions: (one: Worker) => one.state !== "terminated" && controls(one, list.refresh),
          }),
        }),
    nodes.some((one) => one.accelerator === "emulated") &&
      notice("Emulation is slow, and is not a security boundary. Use KVM for untrusted code."),
  ];
  const list = live(view, () => get<Worker[]>(`${ADMIN}/nodes`), render);
  return [heading("Nodes"), list.element];
}
