// What can be done with snapshots: taking one, and using, labelling or deleting it.
import { call, completion, get, isFailedOperation, perform } from "../api";
import { ask, guarded, undoable } from "../dialogs";
import type { Child } from "../dom";
import type { Choice } from "../fields";
import { short } from "../format";
import type { Accepted, Sandbox, Snapshot } from "../types";
import { button, may, toast, type View } from "../widgets";
import { admit, waiting } from "./admission";
import { askForSandbox } from "./create";
import { nameOf, pathOf, writesToVolume } from "./lifecycle";

type Refresh = () => Promise<void>;

export const labelOf = (snapshot: Snapshot): string => snapshot.label ?? short(snapshot.id);

export const kindOf = (snapshot: Snapshot): string =>
  `${snapshot.retention_tier === "periodic" ? "periodic " : ""}${snapshot.snapshot_type}`;

/** A snapshot cannot be deleted while it is being taken. */
async function discard(accepted: Accepted): Promise<void> {
  await completion(accepted).catch((error: unknown) => {
    if (!isFailedOperation(error)) throw error;
  });
  await call("DELETE", `/v1/snapshots/${accepted.snapshot_id ?? ""}`);
}

export async function askForSnapshot(view: View, id: string, refresh: Refresh): Promise<void> {
  const { state } = await get<Sandbox>(pathOf(id), view);
  const types: Choice[] = [
    ["full", "Full: its files and running processes"],
    ["disk", "Disk: its files only"],
  ];
  ask({
    title: "Take a snapshot",
    fields: {
      label: { label: "Label", attributes: { placeholder: "Optional" } },
      type: { label: "Type", choices: ["stopped", "failed"].includes(state) ? types.slice(1) : types },
    },
    verb: "Take",
    async submit({ label, type }, signal, report) {
      report(waiting("Taking the snapshot"));
      await undoable(
        signal,
        () => admit<Accepted>(`${pathOf(id)}/snapshots`, { type, label: label.trim() || null }, { signal, report }),
        discard,
        (accepted) => completion(accepted, { signal }),
      );
      await refresh();
    },
  });
}

export function askToRollBack(sandbox: Sandbox, snapshot: Snapshot, refresh: Refresh): void {
  const origin =
    snapshot.sandbox_id === sandbox.id
      ? ""
      : " The snapshot is an ancestor's: the sandbox keeps its own id, variables and policy.";
  ask({
    title: `Roll ${nameOf(sandbox)} back to ${labelOf(snapshot)}?`,
    text: `Its present files and processes are lost.${origin}`,
    fields: {
      run: { label: "Run it afterwards", checkbox: true, value: "on" },
      diskOnly: {
        label: "Use only the snapshot's disk",
        checkbox: true,
        help: "It boots afresh.",
        when: () => snapshot.snapshot_type === "full",
      },
      volumes: {
        label: "Discard what it has written to its volumes since",
        checkbox: true,
        when: () => writesToVolume(sandbox),
        attributes: { required: true },
      },
    },
    verb: "Roll back",
    dangerous: true,
    async submit({ run, diskOnly, volumes }) {
      await perform("POST", `${pathOf(sandbox.id)}:rollback`, {
        snapshot_name: snapshot.id,
        auto_restart: Boolean(run),
        restore_memory: !diskOnly,
        revert_volumes: Boolean(volumes),
      });
      toast(`Rolled back to ${labelOf(snapshot)}.`);
      await refresh();
    },
  });
}

export function snapshotButtons(view: View, snapshot: Snapshot, refresh: Refresh): Child {
  if (!may(view, "member") || snapshot.state === "creating") return null;
  const path = `/v1/snapshots/${snapshot.id}`;
  const relabel = (): void =>
    ask({
      title: `Label the snapshot ${short(snapshot.id)}`,
      fields: {
        label: {
          label: "Label",
          value: snapshot.label ?? "",
          help: "A periodic snapshot is kept for as long as it has a label.",
        },
      },
      verb: "Save",
      irreversible: true,
      submit: ({ label }) => call("PATCH", path, { label: label.trim() || null }).then(refresh),
    });
  const remove = (): Promise<void> => call("DELETE", path).then(refresh);
  return [
    snapshot.state === "ready" && [
      button("New sandbox", () => askForSandbox(view, snapshot)),
      button("Label", relabel),
    ],
    guarded("Delete", labelOf(snapshot), "Sandboxes that started from it are not affected.", remove),
  ];
}
