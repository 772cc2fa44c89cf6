// One sandbox: its heading, and the choice of tab.
import { get, isNotFound } from "../api";
import { type Child, fill, h } from "../dom";
import { sentence, short, time } from "../format";
import type { Event as Change, Page, Sandbox, Service } from "../types";
import { badge, empty, heading, link, live, may, type View } from "../widgets";
import { detailsTab } from "./details";
import { filesTab } from "./files";
import { historyTab } from "./history";
import { lifecycleButtons, listPath, nameOf, noteOf, pathOf, stateOf } from "./lifecycle";
import { networkTab } from "./network";
import { portsTab } from "./ports";
import { screenTab } from "./screen";
import { terminalTab } from "./terminal";
import { usageTab } from "./usage";

interface Tab {
  show: (view: View, sandbox: Sandbox) => Child;
  /** The states in which it is opened. Without it, any state will do. A request to the guest may wake a sandbox. */
  opensIn?: string[];
  /** Further states in which it stays, once it is open. */
  staysIn?: string[];
  forMembers?: boolean;
  /** It has a link only in a sandbox that runs this app. */
  app?: string;
}

const running = ["running"];
// A checkpoint shows `suspending` for a moment.
const inMemory = ["running", "stalled", "paused", "pausing", "resuming", "suspending"];

const tabs = new Map<string, Tab>([
  ["terminal", { show: terminalTab, opensIn: running, staysIn: inMemory, forMembers: true }],
  ["screen", { show: screenTab, opensIn: running, staysIn: inMemory, forMembers: true, app: "desktop" }],
  ["files", { show: filesTab, opensIn: running, staysIn: ["suspending"], forMembers: true }],
  ["ports", { show: portsTab }],
  ["usage", { show: usageTab, opensIn: ["running", "stalled", "paused"], staysIn: inMemory }],
  ["snapshots", { show: historyTab }],
  ["network", { show: networkTab }],
  ["details", { show: detailsTab }],
]);

const explanations: Record<string, string | undefined> = {
  paused: "Its processes are frozen in memory. Resume it to use this tab.",
  suspended: "Its processes are saved on disk. Wake it to use this tab.",
  stopped: "Its processes have ended, and its disk is kept. Start it to use this tab.",
  failed: "Its disk is kept. Start it, or roll it back to a snapshot.",
  stalled: "It goes on by itself once there is room.",
  deleting: "Its snapshots and volumes stay.",
};

function placeholder(sandbox: Sandbox): Child {
  const state = stateOf(sandbox);
  if (state !== "failed")
    return empty(`The sandbox is ${state}`, explanations[state] ?? "This tab fills in once it runs.");
  return empty(
    "The sandbox has failed",
    sandbox.has_disk ? explanations.failed : "It has no disk, so it cannot be started.",
  );
}

/** `at` is absent if the server knows of no such deletion. */
interface Gone {
  gone: true;
  at?: string;
}

async function load(view: View, id: string): Promise<Sandbox | Gone> {
  try {
    return await get<Sandbox>(pathOf(id), view);
  } catch (error) {
    if (!isNotFound(error)) throw error;
    const { data } = await get<Page<Change>>(`/v1/events?limit=1&sandbox_id=${id}`, view);
    return { gone: true, at: data.at(0)?.time };
  }
}

function goneNotice(id: string, name: string, { at }: Gone): Child {
  const snapshots = link(`snapshots?search=${id}`, "Look for its snapshots");
  return [
    heading([name, " ", at && badge("deleted")]),
    at
      ? empty("The sandbox has been deleted", `That was at ${time(at)}. `, snapshots)
      : empty("There is no such sandbox", "It was deleted over a day ago, or your key does not reach it. ", snapshots),
  ];
}

export function sandboxPage(outer: View, id: string, wanted = ""): Child {
  const deleted = new AbortController();
  const view = { ...outer, signal: AbortSignal.any([outer.signal, deleted.signal]) };
  const offered = [...tabs].filter(([, tab]) => !tab.forMembers || may(view, "member"));
  const [chosen, tab] = offered.find(([name]) => name === wanted) ?? offered[0];
  const body = h("section", { "aria-label": chosen });
  let leaving: AbortController | null = null;
  let name = short(id);
  view.signal.addEventListener("abort", () => leaving?.abort());

  function showTab(sandbox: Sandbox): void {
    const state = stateOf(sandbox);
    if (!(tab.opensIn?.includes(state) ?? true) && !(leaving && tab.staysIn?.includes(state))) {
      leaving?.abort();
      leaving = null;
      fill(body, placeholder(sandbox));
    } else if (!leaving) {
      leaving = new AbortController();
      fill(body, tab.show({ ...view, signal: leaving.signal }, sandbox));
    }
  }

  const nav = h("nav", { class: "tabs", "aria-label": "Tabs" });
  let askedForApps = false;

  function showLinks(apps: Service[]): void {
    const shown = offered.filter(([path, { app }]) => !app || path === chosen || apps.some((one) => one.name === app));
    const linkTo = (path: string): Child =>
      h("a", { href: `#/sandboxes/${id}/${path}`, "aria-current": path === chosen && "page" }, sentence(path));
    fill(
      nav,
      shown.map(([path]) => linkTo(path)),
    );
  }

  function findApps(sandbox: Sandbox): void {
    if (askedForApps || stateOf(sandbox) !== "running" || !may(view, "member")) return;
    askedForApps = true;
    get<Service[]>(`${pathOf(id)}/services`, view).then(showLinks, () => (askedForApps = false));
  }

  const render = (sandbox: Sandbox | Gone): Child => {
    if ("gone" in sandbox) {
      deleted.abort();
      fill(body);
      return goneNotice(id, name, sandbox);
    }
    name = nameOf(sandbox);
    document.title = `${name} · Berth`;
    showTab(sandbox);
    findApps(sandbox);
    const note = stateOf(sandbox) !== "running" && noteOf(sandbox);
    return [
      heading([name, " ", badge(stateOf(sandbox))], lifecycleButtons(outer, sandbox, top.refresh, true)),
      note && h("p", { class: sandbox.state === "failed" ? "problem" : "notice", role: "status" }, note),
      nav,
    ];
  };
  showLinks([]);
  const top = live(view, () => load(view, id), render, 1500);
  return [h("p", { class: "back" }, link(listPath.get(), "← Sandboxes")), top.element, body];
}
