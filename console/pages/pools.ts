// Warm pools.
import { all, call, get } from "../api";
import { ask } from "../dialogs";
import { type Child, h } from "../dom";
import { size } from "../format";
import type { Template, WarmPool as Pool } from "../types";
import { actions, button, empty, heading, live, table, type View } from "../widgets";

const PATH = "/admin/api/v1/warm-pools";

export function poolsPage(view: View): Child {
  async function edit(pool?: Pool): Promise<void> {
    const choices = pool ? [pool.template_name] : (await all<Template>("/v1/templates")).map((one) => one.name);
    const shape = pool && { vcpu: pool.vcpu, memory_mib: pool.memory_mib, disk_mib: pool.disk_mib };
    ask({
      title: pool ? "Resize the pool" : "New pool",
      fields: {
        template: { label: "Template", choices, value: "base" },
        count: {
          label: "VMs to keep ready",
          value: String(pool?.target_ready_slots ?? 2),
          attributes: { type: "number", min: 0, required: true },
        },
      },
      verb: "Save",
      submit: ({ template, count }) =>
        call("PUT", PATH, { template_name: template, target_ready_slots: Number(count), ...shape }).then(list.refresh),
    });
  }
  const render = (pools: Pool[]): Child =>
    pools.length === 0
      ? empty("No warm pools", "A pool keeps VMs started, so that a create takes milliseconds.")
      : table(pools, (one) => one.id, {
          Template: (one) => one.template_name,
          Size: size,
          Ready: (one) => [
            h("progress", { value: one.ready_slots, max: one.target_ready_slots || 1 }),
            `${one.ready_slots} of ${one.target_ready_slots}`,
          ],
          Starting: (one) => one.warming_slots,
          "Handed out": (one) => one.claimed_slots,
          Actions: (one) =>
            actions(
              button("Resize", () => edit(one)),
              button("Empty", () => call("DELETE", `${PATH}/${one.id}`).then(list.refresh)),
            ),
        });
  const list = live(view, async () => (await get<Pool[]>(PATH)).filter((one) => one.enabled), render, 1500);
  return [
    heading(
      "Pools",
      button("New pool", () => edit(), "primary"),
    ),
    list.element,
  ];
}
