// Sends a request that makes something, so that its outcome is always known: a lost answer is asked for again under
// the same idempotency key, and so is that of a request that was cancelled while the server held it.
import { ApiError, call, isAbort, sleep } from "../api";
import { type Child, h } from "../dom";
import type { Field } from "../fields";
import { messageOf } from "../widgets";

export interface Admission {
  signal: AbortSignal;
  report: (status: Child) => void;
  /** How long to wait for room, if at all. */
  patience?: string;
  /** If the server first has to build the template: its progress, or null once it is built. */
  building?: () => Promise<Child>;
}

export const patienceField: Field = {
  label: "If there is no room",
  choices: [
    ["10m", "Wait for up to 10 minutes"],
    ["2h", "Wait for up to 2 hours"],
    ["", "Do not wait"],
  ],
};

export const waiting = (what: string, detail?: string): Child =>
  h("div", { class: "waiting" }, h("strong", {}, what), detail && h("span", {}, detail));

/** `crypto.randomUUID` is missing on plain HTTP. */
export const idempotencyKey = (): Record<string, string> => ({
  "Idempotency-Key": crypto.getRandomValues(new Uint32Array(4)).join("-"),
});

async function persist<T>(send: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; ++tries) {
    try {
      return await send();
    } catch (error) {
      // A proxy answers 502 or 504 with no code of Berth's when it has lost the answer.
      if (!(error instanceof ApiError) || !error.transient || error.code) throw error;
      if (tries === 5)
        throw new ApiError(`${error.message}. The request may have arrived, so look before you repeat it`, 0);
    }
    await sleep(1000);
  }
}

async function followBuild({ building, report, signal }: Admission, isHeld: () => boolean): Promise<void> {
  for (; building && isHeld(); await sleep(1000)) {
    const progress = await building().catch(() => null);
    if (progress && isHeld() && !signal.aborted) report(progress);
  }
}

/** Use it as `make` of `undoable`. */
export async function admit<T>(path: string, body: unknown, admission: Admission): Promise<T> {
  const { signal, report, patience, building } = admission;
  const headers = idempotencyKey();
  const send = (timeout?: string, abort?: AbortSignal): Promise<T> =>
    persist(() =>
      call<T>("POST", timeout ? `${path}?queue_timeout=${timeout}` : path, body, { headers, signal: abort }),
    );
  // A held request has no answer to show. So the first one waits only for a moment, and its refusal says what is lacking.
  const moment = patience && "0.1s";
  let isHeld = true;
  void followBuild(admission, () => isHeld);
  try {
    return await send(moment, building && signal)
      .finally(() => (isHeld = false))
      .catch((error: unknown) => {
        if (!(error instanceof ApiError) || error.code === "rate_limited" || !error.details.waited) throw error;
        report(waiting("Waiting for room", messageOf(error)));
        return send(patience, signal);
      });
  } catch (error) {
    if (!isAbort(error) || (await building?.())) throw error;
    return send(moment);
  }
}
