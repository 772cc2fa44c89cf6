// What the API says of a sandbox, its changes of state, and its console.
import { fromBase64, get } from "../api";
import { type Child, h } from "../dom";
import { mebibytes, sentence, short, size, time } from "../format";
import type { Event as Change, Page, Sandbox } from "../types";
import { badge, code, facts, link, live, may, table, type View } from "../widgets";
import { pathOf } from "./lifecycle";

const pairs = (values: object): Child =>
  Object.keys(values).length > 0 && Object.entries(values).map((pair) => [code(pair.join("=")), " "]);

const describe = (sandbox: Sandbox): Child =>
  facts({
    Id: code(sandbox.id),
    Status: sentence(sandbox.conditions[0].message),
    Template: sandbox.template,
    Size: `${size(sandbox.effective_resources)}, ${mebibytes(sandbox.effective_resources.disk_mib)} of disk`,
    Runtime:
      sandbox.runtime && `${sandbox.runtime}, ${sandbox.accelerator ?? ""}, on the node ${sandbox.node_id ?? ""}`,
    Parent: sandbox.parent_id && link(`sandboxes/${sandbox.parent_id}`, short(sandbox.parent_id)),
    Scope: sandbox.scope,
    Metadata: pairs(sandbox.metadata),
    Secrets: pairs(sandbox.secrets),
    Created: time(sandbox.created_at),
  });

async function readConsole(id: string): Promise<string> {
  const { state } = await get<Sandbox>(pathOf(id));
  if (!["running", "paused", "failed"].includes(state)) return `(none while it is ${state})`;
  const tail = await get<{ data_base64: string }>(`${pathOf(id)}/console`);
  return (
    new TextDecoder().decode(fromBase64(tail.data_base64)) ||
    "(empty: it gets the kernel's errors, and what is written to /dev/console)"
  );
}

export function detailsTab(view: View, { id }: Sandbox): Child {
  const changes = ({ data }: Page<Change>): Child =>
    data.length === 0
      ? h("p", { class: "muted" }, "None in the last day.")
      : table(data, (one) => String(one.sequence), {
          Time: (one) => time(one.time),
          State: (one) => badge(one.state),
          Note: (one) => one.message,
        });
  return [
    live(view, () => get<Sandbox>(pathOf(id)), describe).element,
    may(view, "member") && [
      h("h2", {}, "Console"),
      live(
        view,
        () => readConsole(id),
        (text) => h("pre", { tabindex: 0 }, text),
      ).element,
    ],
    h("h2", {}, "Changes of state"),
    live(view, () => get<Page<Change>>(`/v1/events?limit=20&sandbox_id=${id}`), changes).element,
  ];
}
