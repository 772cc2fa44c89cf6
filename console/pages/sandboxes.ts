// The list of sandboxes, and the form for a new one.
import { all, get, perform, sleep, stream } from "../api";
import { ask } from "../dialogs";
import { type Child, h } from "../dom";
import { parseRules, short, size, time, words } from "../format";
import { lifecycleButtons, sandboxLink } from "../sandbox/lifecycle";
import { sandboxPage } from "../sandbox/page";
import type { Page, Sandbox, Template } from "../types";
import { actions, badge, button, code, empty, heading, live, may, table, type View } from "../widgets";

async function askForSandbox(): Promise<void> {
  const templates = (await all<Template>("/v1/templates")).filter((one) => one.variants.length > 0);
  const number = { type: "number", min: 1, placeholder: "The template's" };
  ask({
    title: "New sandbox",
    fields: {
      name: { label: "Name" },
      template: { label: "Template", choices: templates.map((one) => one.name), value: "base" },
      vcpu: { label: "vCPUs", attributes: number },
      memory: { label: "Memory, in MiB", api: ["memory_mib"], attributes: number },
      allow: {
        label: "Hosts that it may reach",
        help: "Such as example.com or *.example.org. Empty: the template's policy.",
      },
      secrets: { label: "Secrets", help: "Their names. Each becomes a variable that holds a placeholder." },
    },
    verb: "Create",
    async submit({ name, template, vcpu, memory, allow, secrets }) {
      const rules = parseRules(allow);
      const made = await perform("POST", "/v1/sandboxes", {
        name: name.trim() || null,
        template: template || null,
        resources: { vcpu: vcpu ? Number(vcpu) : null, memory_mib: memory ? Number(memory) : null },
        network_policy: rules.length > 0 ? { egress: { default_action: "deny", allow: rules } } : null,
        secrets: Object.fromEntries(words(secrets).map((secret) => [secret, secret])),
      });
      location.hash = `#/sandboxes/${made.target_id}`;
    },
  });
}

/** Calls `refresh` soon after any sandbox has changed its state. */
async function followChanges(view: View, refresh: () => Promise<void>): Promise<void> {
  let due = false;
  const take = (): void => {
    if (!due) void sleep(200).then(() => ((due = false), refresh()));
    due = true;
  };
  while (!view.signal.aborted)
    await stream("/v1/events", take, view)
      .catch(() => undefined)
      .then(() => sleep(2000));
}

export function sandboxesPage(view: View, [id, tab]: string[]): Child {
  if (id) return sandboxPage(view, id, tab);
  const states = ["running", "paused", "suspended", "stopped", "failed"].map((state) => h("option", {}, state));
  const state = h("select", { "aria-label": "State" }, h("option", { value: "" }, "Any state"), states);
  const cursors: string[] = [];
  const load = async (): Promise<[Page<Sandbox>, string, number]> => {
    const query =
      (state.value && `&state=${state.value}`) + (cursors.length > 0 ? `&cursor=${cursors.at(-1) ?? ""}` : "");
    return [await get<Page<Sandbox>>(`/v1/sandboxes?limit=50${query}`), state.value, cursors.length];
  };
  const render = ([{ data, next_cursor: next }, wanted, depth]: Awaited<ReturnType<typeof load>>): Child => [
    data.length === 0
      ? empty(`No ${wanted} sandboxes`, "Make one here, or with ", code("berth create"), ". It appears at once.")
      : table(data, (one) => one.id, {
          Sandbox: (one) => [sandboxLink(one), one.name && h("small", {}, short(one.id))],
          State: (one) => badge(one.state),
          Template: (one) => one.template,
          Size: (one) => size(one.effective_resources),
          Created: (one) => time(one.created_at),
          Actions: (one) => actions(lifecycleButtons(view, one, list.refresh)),
        }),
    actions(
      depth > 0 && button("Newer", () => (cursors.pop(), list.refresh())),
      next && button("Older", () => (cursors.push(next), list.refresh())),
    ),
  ];
  const list = live(view, load, render, 10000);
  state.onchange = () => ((cursors.length = 0), list.refresh());
  void followChanges(view, list.refresh);
  return [
    heading("Sandboxes", state, may(view, "member") && button("New sandbox", askForSandbox, "primary")),
    list.element,
  ];
}
