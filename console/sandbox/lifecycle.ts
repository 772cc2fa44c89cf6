// What can be done to a sandbox in each state.
import { perform } from "../api";
import { guarded } from "../dialogs";
import type { Child } from "../dom";
import { sentence, short } from "../format";
import type { Sandbox } from "../types";
import { button, link, may, toast, type View } from "../widgets";

const verbs: Record<string, string[] | undefined> = {
  running: ["pause", "suspend", "fork"],
  paused: ["resume", "suspend", "fork"],
  suspended: ["wake", "fork"],
  stopped: ["start"],
  failed: ["start"],
};

export const nameOf = (sandbox: Sandbox): string => sandbox.name || short(sandbox.id);

export const pathOf = (id: string): string => `/v1/sandboxes/${id}`;

export const sandboxLink = (sandbox: Sandbox): HTMLElement => link(`sandboxes/${sandbox.id}`, nameOf(sandbox));

export function lifecycleButtons(view: View, sandbox: Sandbox, refresh: () => Promise<void>, onItsPage = false): Child {
  if (!may(view, "member")) return null;
  const apply = async (verb: string): Promise<void> => {
    await perform("POST", `${pathOf(sandbox.id)}:${verb}`);
    if (verb === "fork") toast(`Forked ${nameOf(sandbox)}.`);
    await refresh();
  };
  const remove = async (): Promise<void> => {
    await perform("DELETE", pathOf(sandbox.id));
    if (onItsPage) location.hash = "#/sandboxes";
    else await refresh();
  };
  const possible = verbs[sandbox.state] ?? [];
  const stoppable = onItsPage && possible.includes("fork");
  return [
    possible.map((verb) => button(sentence(verb), () => apply(verb))),
    stoppable && guarded("Stop", nameOf(sandbox), "Its processes end, and its disk stays.", () => apply("stop")),
    guarded(
      "Delete",
      nameOf(sandbox),
      "Its files and processes are lost. Its forks, volumes and snapshots stay.",
      remove,
    ),
  ];
}
