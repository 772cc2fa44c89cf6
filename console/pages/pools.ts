// Warm pools.
import { all, call, get } from "../api";
import { ask, type Field, guarded, undoable } from "../dialogs";
import { type Child, h } from "../dom";
import { mebibytes, size } from "../format";
import type { PoolProblem, Template, WarmPool as Pool } from "../types";
import { actions, button, code, empty, heading, link, live, messageOf, table, type View } from "../widgets";
import { ADMIN, conflictIn, digest, gauge, intro, numberOrNull, wholeNumber } from "./parts";

const PATH = `${ADMIN}/warm-pools`;

const problems: Record<PoolProblem["reason"], string> = {
  memory_full: "No room",
  disk_full: "No disk space",
  no_worker: "No worker",
  no_release: "No release",
  start_failed: "VMs fail to start",
};

const countField = (value: number): Field => ({
  label: "VMs to keep ready",
  value: String(value),
  api: ["target_ready_slots"],
  attributes: { ...wholeNumber(0), max: 1000, required: true },
});

async function askForPool(refresh: () => unknown): Promise<void> {
  const templates = (await all<Template>("/v1/templates")).filter((one) => one.variants.length > 0);
  const usual = wholeNumber(1, "Default");
  ask({
    title: "New pool",
    text: "A create takes a VM from the pool if it asks for the same template and size.",
    fields: {
      template: { label: "Template", choices: templates.map((one) => one.name), value: "base", api: ["template_name"] },
      count: countField(2),
      vcpu: { label: "vCPUs", attributes: usual, width: "third" },
      memory: { label: "Memory, in MiB", api: ["memory_mib"], attributes: usual, width: "third" },
      disk: { label: "Disk, in MiB", api: ["disk_mib"], attributes: usual, width: "third" },
    },
    verb: "Create",
    async submit({ template, count, vcpu, memory, disk }, signal) {
      const shape = { vcpu: numberOrNull(vcpu), memory_mib: numberOrNull(memory), disk_mib: numberOrNull(disk) };
      const body = { template_name: template, target_ready_slots: Number(count), ...shape };
      await undoable(
        signal,
        () => call<Pool>("PUT", `${PATH}?if_absent=true`, body).catch(conflictIn("template")),
        (made) => call("DELETE", `${PATH}/${made.id}`),
      );
      await refresh();
    },
  });
}

function askToResize(pool: Pool, refresh: () => unknown): void {
  ask({
    title: `Resize the pool of ${pool.template_name}`,
    text: `Its VMs have ${size(pool)}. Only the count changes.`,
    fields: { count: countField(pool.target_ready_slots) },
    verb: "Resize",
    irreversible: true,
    submit: ({ count }) => call("PATCH", `${PATH}/${pool.id}`, { target_ready_slots: Number(count) }).then(refresh),
  });
}

function status({ problem, ready_slots: ready, target_ready_slots: target, warming_slots: warming }: Pool): Child {
  const state = (look: string, words: string): Child => h("span", { class: "badge", "data-state": look }, words);
  if (problem) return [state("failed", problems[problem.reason]), h("small", {}, messageOf(problem.message))];
  if (ready >= target && warming === 0) return state("ready", "ready");
  return [state("filling", "filling"), warming > 0 && h("small", {}, `${warming} starting`)];
}

export function poolsPage(view: View): Child {
  const remove = (one: Pool): Promise<void> => call("DELETE", `${PATH}/${one.id}`).then(list.refresh);
  const render = (pools: Pool[]): Child =>
    pools.length === 0
      ? empty("No warm pools", "Make one here, or with ", code("berth pool set 2"), ".")
      : table(pools, (one) => one.id, {
          Template: (one) => [
            link(`templates/${one.template_name}`, one.template_name),
            h("small", {}, one.pinned_content_hash ? `pinned to ${digest(one.pinned_content_hash)}` : "latest release"),
          ],
          Size: (one) => [size(one), h("small", {}, `${mebibytes(one.disk_mib)} of disk`)],
          Ready: (one) => [
            gauge(one.target_ready_slots, one.ready_slots),
            `${one.ready_slots} of ${one.target_ready_slots}`,
            one.max_ready_slots && h("small", {}, `up to ${one.max_ready_slots} on demand`),
          ],
          Status: status,
          Taken: (one) => one.claimed_slots,
          Actions: (one) =>
            actions(
              button("Resize", () => askToResize(one, list.refresh)),
              guarded("Remove", `the pool of ${one.template_name}`, "Its idle VMs end. No sandbox is affected.", () =>
                remove(one),
              ),
            ),
        });
  const list = live(view, async () => (await get<Pool[]>(PATH)).filter((one) => one.enabled), render, 1500);
  return [
    heading(
      "Pools",
      button("New pool", () => askForPool(list.refresh), "primary"),
    ),
    intro("A pool keeps VMs started, so that a create is fast. It gives its memory up to sandboxes that need it."),
    list.element,
  ];
}
