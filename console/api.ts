// The public API. The key lives in this tab alone and travels in a header, so no other page can have it sent.
import type { Operation, Page } from "./types";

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

export const key = {
  get: (): string | null => sessionStorage.getItem("berth-key"),
  set(value: string | null): void {
    if (value === null) sessionStorage.removeItem("berth-key");
    else sessionStorage.setItem("berth-key", value);
  },
};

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
  let response: Response;
  try {
    response = await fetch(path, { method, headers, body: content, signal: options.signal, cache: "no-store" });
  } catch {
    options.signal?.throwIfAborted();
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
  return (response.status === 204 ? undefined : await response.json()) as T;
}

export const get = <T>(path: string): Promise<T> => call<T>("GET", path);

/** Up to 5000 items of a list. */
export async function all<T>(path: string): Promise<T[]> {
  const items: T[] = [];
  for (let cursor = ""; items.length < 5000; ) {
    const page = await get<Page<T>>(`${path}${path.includes("?") ? "&" : "?"}limit=1000${cursor}`);
    items.push(...page.data);
    if (!page.next_cursor) break;
    cursor = `&cursor=${page.next_cursor}`;
  }
  return items;
}

/** Makes a request that starts an operation, waits for its end, and throws its failure. */
export async function perform(method: string, path: string, body?: unknown, more: Options = {}): Promise<Operation> {
  const options = { headers: { Prefer: "wait=30", ...more.headers } };
  const accepted = await call<{ operation_id: string; operation?: Operation }>(method, path, body, options);
  let operation = accepted.operation;
  while (!operation?.completed_at) {
    operation = await call<Operation>("GET", `/v1/operations/${accepted.operation_id}`, undefined, options);
  }
  if (operation.terminal_error) throw errorOf(operation.terminal_error as Problem, 202);
  return operation;
}

export const sleep = (millis: number): Promise<void> => new Promise((resolve) => setTimeout(resolve, millis));

/** Reads server-sent events until they end. */
export async function stream<T>(path: string, take: (event: T) => void, options: Options): Promise<void> {
  const headers = { Accept: "text/event-stream", ...options.headers };
  const { body } = await send("GET", path, undefined, { ...options, headers });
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
