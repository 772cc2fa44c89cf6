// One sandbox: its heading, and the choice of tab.
import { get } from "../api";
import { type Child, fill, h } from "../dom";
import { sentence } from "../format";
import type { Sandbox } from "../types";
import { badge, empty, heading, link, live, may, type View } from "../widgets";
import { detailsTab } from "./details";
import { filesTab } from "./files";
import { historyTab } from "./history";
import { lifecycleButtons, nameOf, pathOf } from "./lifecycle";
import { networkTab } from "./network";
import { terminalTab } from "./terminal";
import { usageTab } from "./usage";

interface Tab {
  show: (view: View, sandbox: Sandbox) => Child;
  /** Without it, any state will do. */
  states?: string[];
  forMembers?: boolean;
}

// A checkpoint shows `suspending` for a moment.
const inMemory = ["running", "paused", "pausing", "resuming", "suspending"];
const tabs = new Map<string, Tab>([
  ["terminal", { show: terminalTab, states: inMemory, forMembers: true }],
  ["files", { show: filesTab, states: ["running", "suspending"], forMembers: true }],
  ["usage", { show: usageTab, states: inMemory }],
  ["snapshots", { show: historyTab }],
  ["network", { show: networkTab }],
  ["details", { show: detailsTab }],
]);

export function sandboxPage(view: View, id: string, wanted = ""): Child {
  const offered = [...tabs].filter(([, tab]) => !tab.forMembers || may(view, "member"));
  const [chosen, tab] = offered.find(([name]) => name === wanted) ?? offered[0];
  const body = h("section", { "aria-label": chosen });
  let leaving: AbortController | null = null;
  view.signal.addEventListener("abort", () => leaving?.abort());

  function showTab(sandbox: Sandbox): void {
    if (tab.states && !tab.states.includes(sandbox.state)) {
      leaving?.abort();
      leaving = null;
      const why = sandbox.state === "failed" ? `${sentence(sandbox.conditions[0].message)}. ` : "";
      fill(body, empty(`The sandbox is ${sandbox.state}`, why, "This tab fills in once it runs."));
    } else if (!leaving) {
      leaving = new AbortController();
      fill(body, tab.show({ ...view, signal: leaving.signal }, sandbox));
    }
  }

  const links = (): Child =>
    offered.map(([name]) =>
      h("a", { href: `#/sandboxes/${id}/${name}`, "aria-current": name === chosen && "page" }, sentence(name)),
    );
  const render = (sandbox: Sandbox): Child => {
    showTab(sandbox);
    return [
      heading([nameOf(sandbox), " ", badge(sandbox.state)], lifecycleButtons(view, sandbox, top.refresh, true)),
      h("nav", { class: "tabs", "aria-label": "Tabs" }, links()),
    ];
  };
  const top = live(view, () => get<Sandbox>(pathOf(id)), render, 1500);
  return [h("p", { class: "back" }, link("sandboxes", "← Sandboxes")), top.element, body];
}
