// Cancelling a request that makes something. It may already have arrived, so it is seen through and undone.
import { ApiError, isAbort, isNotFound } from "./api";
import { messageOf, toast } from "./widgets";

const finished = new WeakSet<AbortSignal>();
const pending = new Set<Promise<unknown>>();

/** Whether the work under this signal is past the point at which it could be undone. */
export const isCommitted = (signal: AbortSignal): boolean => finished.has(signal);

/**
 * Gives what `make` does, unless `signal` is aborted meanwhile: then it calls `undo` and throws, so that nothing after
 * it runs. Do not pass the signal to the request in `make`. `finish` is a wait that follows, and should take the signal.
 */
export async function undoable<T>(
  signal: AbortSignal,
  make: () => Promise<T>,
  undo: (made: T) => Promise<unknown>,
  finish?: (made: T) => Promise<unknown>,
): Promise<T> {
  signal.throwIfAborted();
  const work = (async () => {
    const made = await make().catch((error: unknown) => {
      if (signal.aborted && error instanceof ApiError && error.status === 0)
        toast("The server did not answer, so what you cancelled may have been made.", true);
      throw error;
    });
    try {
      if (!signal.aborted) await finish?.(made);
    } catch (error) {
      if (!signal.aborted) throw error;
    }
    if (signal.aborted) await undo(made).catch(reportLeftover);
    signal.throwIfAborted();
    finished.add(signal);
    return made;
  })();
  const track = (): void => void pending.add(work);
  signal.addEventListener("abort", track);
  try {
    return await work;
  } finally {
    signal.removeEventListener("abort", track);
    pending.delete(work);
  }
}

function reportLeftover(error: unknown): void {
  if (!isNotFound(error) && !isAbort(error))
    toast(`What you cancelled was already made, and is still there. ${messageOf(error)}`, true);
}

/** Resolves when nothing that was cancelled remains to be undone. */
export const undone = (): Promise<unknown> => Promise.allSettled(pending);

addEventListener("beforeunload", (event) => pending.size > 0 && event.preventDefault());
