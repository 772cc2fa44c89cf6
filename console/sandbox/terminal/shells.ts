// The shells that this tab has started: one for each sandbox, found again after a reload, and ended at sign-out.
import { ApiError, call, get, isNotFound, onSignOut } from "../../api";
import type { Process, Sandbox, Session } from "../../types";
import { pathOf } from "../lifecycle";

const COMMAND = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
const CURRENT = "berth-shells";
/** In local storage, so that the next user of this browser can end a shell that was out of reach at sign-out. */
const ABANDONED = "berth-abandoned-shells";
const MAX_ABANDONED = 100;

interface Shell {
  sandbox: string;
  session: string;
  process: string;
  /** The id of the API key that started it. */
  owner: string;
}

export interface Size {
  cols: number;
  rows: number;
}

/** What it takes to attach. Output up to `lastSeq` was written before now. */
export interface Ticket {
  session: Session;
  lastSeq: number;
}

const stored = (storage: Storage, name: string): Shell[] => JSON.parse(storage.getItem(name) ?? "[]") as Shell[];
const current = (): Shell[] => stored(sessionStorage, CURRENT);
const abandoned = (): Shell[] => stored(localStorage, ABANDONED);
const setCurrent = (shells: Shell[]): void => sessionStorage.setItem(CURRENT, JSON.stringify(shells));
const setAbandoned = (shells: Shell[]): void =>
  localStorage.setItem(ABANDONED, JSON.stringify(shells.slice(-MAX_ABANDONED)));

export const forget = (sandbox: string): void => setCurrent(current().filter((one) => one.sandbox !== sandbox));

/** Leaves the sandbox's shell to `endAbandoned`. */
export function abandon(sandbox: string): void {
  setAbandoned([...abandoned(), ...current().filter((one) => one.sandbox === sandbox)]);
  forget(sandbox);
}

function unlessGone(error: unknown): void {
  if (!isNotFound(error)) throw error;
}

/** Hangs up on the shell, as closing a terminal's window does. A sandbox is not woken for that. */
async function end(shell: Shell): Promise<void> {
  const path = pathOf(shell.sandbox);
  await call("DELETE", `${path}/sessions/${shell.session}`).catch(unlessGone);
  const sandbox = await get<Sandbox>(path).catch(unlessGone);
  if (sandbox && sandbox.state !== "running") return;
  await call("POST", `${path}/processes/${shell.process}:signal`, { signal: 1 }).catch(unlessGone);
  setAbandoned(abandoned().filter((one) => one.session !== shell.session));
}

export const endAbandoned = (sandbox: string): Promise<unknown> =>
  Promise.allSettled(abandoned().flatMap((one) => (one.sandbox === sandbox ? end(one) : [])));

onSignOut(() =>
  Promise.allSettled(
    current().map(({ sandbox }) => {
      abandon(sandbox);
      return endAbandoned(sandbox);
    }),
  ),
);

export const renew = (sandbox: string, session: string): Promise<Session> =>
  call<Session>("POST", `${pathOf(sandbox)}/sessions/${session}:renew`);

/** Null if this key has no shell in the sandbox, or has lost it. Any other failure is thrown, and the shell is kept. */
export async function rejoin(sandbox: string, owner: string, signal: AbortSignal): Promise<Ticket | null> {
  const shell = current().find((one) => one.sandbox === sandbox);
  try {
    if (shell?.owner === owner) {
      const process = await call<Process>("GET", `${pathOf(sandbox)}/processes/${shell.process}`, undefined, {
        signal,
      });
      return { session: await renew(sandbox, shell.session), lastSeq: process.last_seq ?? 0 };
    }
  } catch (error) {
    if (!isNotFound(error) && !(error instanceof ApiError && error.reason === "session_ended")) throw error;
  }
  signal.throwIfAborted();
  abandon(sandbox);
  return null;
}

/** The shell itself starts at the first attachment. */
export async function create(sandbox: string, owner: string, size: Size, signal: AbortSignal): Promise<Ticket> {
  const body = { command: COMMAND, size, env: { TERM: "xterm-256color", COLORTERM: "truecolor" } };
  const session = await call<Session>("POST", `${pathOf(sandbox)}/terminal-sessions`, body, { signal });
  setCurrent([...current(), { sandbox, owner, session: session.id, process: session.process_id ?? "" }]);
  return { session, lastSeq: 0 };
}
