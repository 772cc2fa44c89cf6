// The public API. The key lives in this tab alone and travels in a header, so no other page can have it sent.
import type { Operation, Page } from "./types";

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

export const key = {
  get: (): string | null => sessionStorage.getItem("berth-key"),
  set(value: string | null): void {
    if (value === null) sessionStorage.removeItem("berth-key");
    else sessionStorage.setItem("berth-key", value);
  },
};

export interface Options {
  signal?: AbortSignal;
  headers?: Record<string, string>;
}

export async function send(method: string, path: string, body?: unknown, options: Options = {}): Promise<Response> {
  const headers = new Headers({ Authorization: `Bearer ${key.get() ?? ""}`, ...options.headers });
  const isJson = body !== undefined && !(body instanceof Blob);
  if (isJson) headers.set("Content-Type", "application/json");
  const content = isJson ? JSON.stringify(body) : (body as Blob | undefined);
  let response: Response;
  try {
    response = await fetch(path, { method, headers, body: content, signal: options.signal, cache: "no-store" });
  } catch {
    throw new ApiError("the server does not answer", 0);
  }
  if (response.ok) return response;
  const problem = (await response.json().catch(() => ({}))) as { message?: string };
  const error = new ApiError(problem.message ?? `the server answered ${response.status}`, response.status);
  if (response.status === 401) dispatchEvent(new CustomEvent("key-refused", { detail: error.message }));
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
  if (operation.terminal_error) throw new Error(operation.terminal_error.message);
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
