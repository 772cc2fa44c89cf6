// The form for forks of a sandbox.
import { call, completion, isFailedOperation } from "../api";
import { ask, undoable } from "../dialogs";
import { pairRows, recordOf } from "../rows";
import type { Accepted, ForkChild, Sandbox } from "../types";
import { link, toast } from "../widgets";
import { admit, patienceField, waiting } from "./admission";
import { nameOf, pathOf } from "./lifecycle";

async function childrenOf(accepted: Accepted, signal?: AbortSignal): Promise<string[]> {
  return (await completion(accepted, { signal })).result?.sandbox_ids ?? [];
}

async function discard(accepted: Accepted): Promise<void> {
  try {
    await call("POST", "/v1/sandboxes:delete", { sandbox_ids: await childrenOf(accepted) });
  } catch (error) {
    if (!isFailedOperation(error)) throw error;
  }
}

function numbered({ name, env = {}, metadata = {} }: ForkChild, number: number): ForkChild {
  const fillIn = (text: unknown): string => String(text).replaceAll("{n}", String(number));
  const each = (record: object): Record<string, string> =>
    Object.fromEntries(Object.entries(record).map(([key, value]) => [key, fillIn(value)]));
  return { name: name && fillIn(name), env: each(env), metadata: each(metadata) };
}

export function askToFork(sandbox: Sandbox, refresh: () => Promise<void>): void {
  const [env, metadata] = [pairRows("variable", "Variable"), pairRows("key", "Key")];
  const section = "What differs from the parent";
  ask({
    title: `Fork ${nameOf(sandbox)}`,
    text: "Each fork goes on with the same files and processes.",
    fields: {
      name: {
        label: "Name",
        width: "half",
        help: "Several forks are numbered: name-1, name-2.",
        attributes: { placeholder: "Optional" },
      },
      count: {
        label: "Number of forks",
        width: "half",
        value: "1",
        attributes: { type: "number", min: 1, max: 100, required: true },
      },
      env: {
        label: "Variables",
        section,
        editor: env.element,
        help: "New commands get them. In a value, {n} stands for the fork's number.",
      },
      metadata: {
        label: "Metadata",
        section,
        editor: metadata.element,
        help: "It is added to the parent's, and takes {n} too.",
      },
      patience: { ...patienceField, section: "Waiting" },
    },
    verb: "Fork",
    async submit(values, signal, report) {
      const [name, count] = [values.name.trim(), Number(values.count)];
      const pattern: ForkChild = {
        name: name ? name + (count > 1 && !name.includes("{n}") ? "-{n}" : "") : undefined,
        env: recordOf("env", env.values),
        metadata: recordOf("metadata", metadata.values),
      };
      const children = Array.from({ length: count }, (_, index) => numbered(pattern, index + 1));
      let ids: string[] = [];
      await undoable(
        signal,
        () =>
          admit<Accepted>(`${pathOf(sandbox.id)}:fork`, { children }, { signal, report, patience: values.patience }),
        discard,
        async (accepted) => (report(waiting("Forking")), (ids = await childrenOf(accepted, signal))),
      );
      const where =
        count === 1
          ? link(`sandboxes/${ids[0]}`, "Open the fork")
          : link(`sandboxes/${sandbox.id}/snapshots`, `Show the ${count} forks`);
      toast([`Forked ${nameOf(sandbox)}. `, where]);
      void refresh();
    },
  });
}
