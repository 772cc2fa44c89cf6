// The public API. The key lives in this tab alone and travels in a header, so no other page can have it sent.
import type { Operation, Page, Volume, Volumes } from "./types";

export class ApiError extends Error {
  constructor(
    message: string,
    /** 0 if no answer came. */
    readonly status: number,
    readonly code = "",
    readonly details: Record<string, string | undefined> = {},
  ) {
    super(message);
  }

  get reason(): string | undefined {
    return this.details.reason;
  }

  /** Whether the same request may succeed later, with nothing changed by the user. */
  get transient(): boolean {
    return this.status === 0 || this.status >= 500 || this.code === "rate_limited";
  }
}

interface Problem {
  code?: string;
  message?: string;
  details?: { key: string; value: string }[] | Record<string, string> | null;
}

function errorOf({ code, message, details }: Problem, status: number): ApiError {
  const named = Array.isArray(details) ? Object.fromEntries(details.map((one) => [one.key, one.value])) : details;
  return new ApiError(message ?? `the server answered ${status}`, status, code, named ?? {});
}

/** Whether the error only says that a signal was aborted, which nobody needs to be told. */
export const isAbort = (error: unknown): boolean => error instanceof DOMException && error.name === "AbortError";

export const isNotFound = (error: unknown): boolean => error instanceof ApiError && error.status === 404;

/** Whether the error is an operation's own failure, and not a failure to learn its outcome. */
export const isFailedOperation = (error: unknown): boolean => error instanceof ApiError && error.status === 202;

let current = sessionStorage.getItem("berth-key");

export const key = {
  get: (): string | null => current,
  set(value: string | null): void {
    current = value;
    if (value === null) key.unstore();
    else sessionStorage.setItem("berth-key", value);
  },
  /** The key goes on working, but no longer survives a reload. */
  unstore: (): void => sessionStorage.removeItem("berth-key"),
};

let session = new AbortController();

/** Ends what the last user began, so that none of it goes on with the next user's key. */
export function abortRequests(): void {
  session.abort();
  session = new AbortController();
}

/** Aborted at the end of this user's session, or by `signal`. */
const withinSession = (signal?: AbortSignal): AbortSignal =>
  signal ? AbortSignal.any([signal, session.signal]) : session.signal;

export const signOutHooks: (() => unknown)[] = [];

/**
 * Calls `hook` at each sign-out, and waits up to 3 s for it. The key is still set, though the server may refuse it.
 * Session storage is cleared afterwards.
 */
export const onSignOut = (hook: () => unknown): void => void signOutHooks.push(hook);

export interface Options {
  signal?: AbortSignal;
  headers?: Record<string, string>;
}

export async function send(method: string, path: string, body?: unknown, options: Options = {}): Promise<Response> {
  const used = key.get();
  const headers = new Headers({ Authorization: `Bearer ${used ?? ""}`, ...options.headers });
  const isJson = body !== undefined && !(body instanceof Blob);
  if (isJson) headers.set("Content-Type", "application/json");
  const content = isJson ? JSON.stringify(body) : (body as Blob | undefined);
  const signal = withinSession(options.signal);
  let response: Response;
  try {
    response = await fetch(path, { method, headers, body: content, signal, cache: "no-store" });
  } catch {
    signal.throwIfAborted();
    throw new ApiError("the server does not answer", 0);
  }
  if (response.ok) return response;
  const problem = (await response.json().catch(() => ({}))) as Problem & { error?: Problem };
  const error = errorOf(problem.error ?? problem, response.status);
  // A late refusal of the last user's key must not sign the next user out.
  if (response.status === 401 && used === key.get())
    dispatchEvent(new CustomEvent("key-refused", { detail: error.message }));
  throw error;
}

export async function call<T>(method: string, path: string, body?: unknown, options?: Options): Promise<T> {
  const response = await send(method, path, body, options);
  if (response.status === 204) return undefined as T;
  return (await response.json().catch((error: unknown) => {
    throw isAbort(error) ? error : new ApiError("the server's answer was cut off", 0);
  })) as T;
}

export const get = <T>(path: string, options?: Options): Promise<T> => call<T>("GET", path, undefined, options);

const MOST_ITEMS = 5000;

/** Up to 5000 items of a list. */
export async function all<T>(path: string, options?: Options): Promise<T[]> {
  const items: T[] = [];
  for (let cursor = ""; items.length < MOST_ITEMS; ) {
    const page = await get<Page<T>>(`${path}${path.includes("?") ? "&" : "?"}limit=1000${cursor}`, options);
    items.push(...page.data);
    if (!page.next_cursor) break;
    cursor = `&cursor=${page.next_cursor}`;
  }
  return items;
}

/** The list of volumes has a shape of its own. */
export async function allVolumes(options?: Options): Promise<Volume[]> {
  const volumes: Volume[] = [];
  for (let after = ""; volumes.length < MOST_ITEMS; ) {
    const page = await get<Volumes>(`/v1/volumes?limit=1000${after}`, options);
    volumes.push(...page.volumes);
    if (!page.next_after) break;
    after = `&after=${page.next_after}`;
  }
  return volumes;
}

interface Started {
  operation_id: string;
  operation?: Operation;
}

/** Waits for an operation's end, and throws its failure. An operation outlasts a restart of the server, so this does too. */
export async function completion(started: Started, { signal }: Options = {}): Promise<Operation> {
  const options = { signal: withinSession(signal), headers: { Prefer: "wait=30" } };
  let { operation } = started;
  for (let failures = 0; !operation?.completed_at; ) {
    try {
      operation = await get<Operation>(`/v1/operations/${started.operation_id}`, options);
    } catch (error) {
      if (!(error instanceof ApiError) || !error.transient || ++failures > 60) throw error;
      await sleep(1000);
    }
  }
  const { terminal_error: failure, terminal_error_code: code } = operation;
  if (failure) throw new ApiError(failure.message, 202, code ?? "", { reason: failure.reason });
  return operation;
}

/** Makes a request that starts an operation, and waits for its end. */
export async function perform(method: string, path: string, body?: unknown, more: Options = {}): Promise<Operation> {
  const headers = { Prefer: "wait=30", ...more.headers };
  return completion(await call<Started>(method, path, body, { ...more, headers }), more);
}

export const sleep = (millis: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, millis));

/** Reads server-sent events until they end. */
export async function stream<T>(
  path: string,
  take: (event: T) => void,
  options: Options & { opened?: () => void },
): Promise<void> {
  const headers = { Accept: "text/event-stream", ...options.headers };
  const { body } = await send("GET", path, undefined, { ...options, headers });
  options.opened?.();
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; reader; ) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (pending + value).split("\n");
    pending = lines.pop() ?? "";
    for (const line of lines) if (line.startsWith("data: ")) take(JSON.parse(line.slice(6)) as T);
  }
}

export const fromBase64 = (text: string): Uint8Array => Uint8Array.from(atob(text), (one) => one.charCodeAt(0));

export const toBase64 = (bytes: Uint8Array): string =>
  btoa(Array.from(bytes, (one) => String.fromCharCode(one)).join(""));
