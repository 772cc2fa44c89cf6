// What a sandbox is called, what state it is in, and what can be done to it in that state.
import { get, type Options, perform } from "../api";
import { ask, guarded } from "../dialogs";
import type { Child } from "../dom";
import { sentence, short } from "../format";
import type { Page, Sandbox } from "../types";
import { button, link, may, type View } from "../widgets";
import { askToFork } from "./fork";

const verbs: Record<string, string[] | undefined> = {
  running: ["pause", "suspend", "fork", "stop"],
  paused: ["resume", "suspend", "fork", "stop"],
  suspended: ["wake", "fork", "stop"],
  stopped: ["start"],
  failed: ["start"],
  stalled: ["kill"],
};

export const nameOf = (sandbox: Sandbox): string => sandbox.name || short(sandbox.id);

export const pathOf = (id: string): string => `/v1/sandboxes/${id}`;

export const sandboxLink = (sandbox: Sandbox): HTMLElement => link(`sandboxes/${sandbox.id}`, nameOf(sandbox));

/** The API's state, or `stalled` for a sandbox that is held because the storage pool is full. */
export const stateOf = (sandbox: Sandbox): string =>
  sandbox.conditions[0].reason === "disk_full" && sandbox.state === "running" ? "stalled" : sandbox.state;

/** Why it is in its state, if there is more to say than the state's name. */
export function noteOf({ conditions: [ready], state }: Sandbox): string {
  return ready.message === `the sandbox is ${state}` ? "" : sentence(ready.message);
}

export const writesToVolume = (sandbox: Sandbox): boolean =>
  sandbox.volume_mounts?.some((one) => one.permissions === "read_write") ?? false;

/** Those of the sandboxes that still exist. */
export async function sandboxesById(wanted: string[], options?: Options): Promise<Record<string, Sandbox | undefined>> {
  const found: Record<string, Sandbox> = {};
  for (const ids = [...new Set(wanted)]; ids.length > 0; ) {
    const { data } = await get<Page<Sandbox>>(`/v1/sandboxes?id=${ids.splice(0, 100).join()}`, options);
    for (const sandbox of data) found[sandbox.id] = sandbox;
  }
  return found;
}

function askToStop(sandbox: Sandbox, apply: (verb: string) => Promise<void>): void {
  ask({
    title: `Stop ${nameOf(sandbox)}?`,
    text: "Its processes end, and its disk stays.",
    fields: { kill: { label: "Kill it at once", checkbox: true, help: "What it has not synced to its disk is lost." } },
    verb: "Stop",
    dangerous: true,
    submit: ({ kill }) => apply(kill ? "kill" : "stop"),
  });
}

export function lifecycleButtons(view: View, sandbox: Sandbox, refresh: () => Promise<void>, onItsPage = false): Child {
  if (!may(view, "member") || sandbox.state === "deleting") return null;
  const name = nameOf(sandbox);
  const apply = (verb: string): Promise<void> => perform("POST", `${pathOf(sandbox.id)}:${verb}`).then(refresh);
  const remove = async (): Promise<void> => {
    await perform("DELETE", pathOf(sandbox.id));
    if (onItsPage && !view.signal.aborted) location.hash = `#/${listPath.get()}`;
    else await refresh();
  };
  const control = (verb: string): Child => {
    if (verb === "fork") return !writesToVolume(sandbox) && button("Fork", () => askToFork(sandbox, refresh));
    if (verb === "stop") return onItsPage && button("Stop", () => askToStop(sandbox, apply), "danger");
    if (verb === "kill")
      return guarded("Kill", name, "Its processes end, and what it has not synced is lost.", () => apply(verb));
    return button(sentence(verb), () => apply(verb));
  };
  return [
    sandbox.has_disk !== false && verbs[stateOf(sandbox)]?.map(control),
    guarded("Delete", name, "Its files and processes are lost. Its forks, volumes and snapshots stay.", remove),
  ];
}

/** The list of sandboxes, with the filters that it last had. */
export const listPath = {
  get: (): string => sessionStorage.getItem("berth-sandboxes") ?? "sandboxes",
  remember: (): void => sessionStorage.setItem("berth-sandboxes", `sandboxes${location.hash.replace(/^[^?]*/, "")}`),
};
