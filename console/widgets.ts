// The parts that pages are made of.
import { isAbort, sleep } from "./api";
import { type Child, fill, h } from "./dom";
import { sentence } from "./format";
import { keepingPlace, untouched } from "./place";
import type { Caller, Role } from "./types";

/** What a page is given. */
export interface View {
  caller: Caller;
  /** Aborted when the user leaves the page. */
  signal: AbortSignal;
}

export function may(view: View, least: Role): boolean {
  const roles: Role[] = ["read_only", "member", "admin", "operator"];
  return roles.indexOf(view.caller.api_key.role) >= roles.indexOf(least);
}

export const messageOf = (error: unknown): string => sentence(error instanceof Error ? error.message : String(error));

export const toasts = h("div", { class: "toasts", role: "status" });

export function toast(text: Child, failed = false): void {
  const close = h("button", { type: "button", "aria-label": "Dismiss" }, "×");
  const note = h("div", { class: failed ? "toast problem" : "toast" }, h("span", {}, text), close);
  close.onclick = () => note.remove();
  toasts.append(note);
  setTimeout(() => note.remove(), failed ? 20000 : 6000);
}

/** It takes no second click while its action runs, and shows the action's failure. */
export function button(label: string, action: () => unknown, style = ""): HTMLButtonElement {
  const made = h("button", { type: "button", class: style }, label);
  made.onclick = async () => {
    if (made.ariaBusy) return;
    made.ariaBusy = "true";
    try {
      await action();
    } catch (error) {
      if (!isAbort(error)) toast(messageOf(error), true);
    }
    made.ariaBusy = null;
  };
  return made;
}

/** The clipboard's own API is missing on plain HTTP, except at localhost. */
export async function copy(text: string): Promise<void> {
  if (isSecureContext) return navigator.clipboard.writeText(text);
  const supply = (event: ClipboardEvent): void => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
    event.stopPropagation();
  };
  addEventListener("copy", supply, true);
  const copied = document.execCommand("copy");
  removeEventListener("copy", supply, true);
  if (!copied) throw new Error("the browser refused to copy, so select the text and copy it yourself");
}

export function copyButton(text: string, label = "Copy", style = ""): HTMLButtonElement {
  const run = async (): Promise<void> => {
    await copy(text);
    made.textContent = "Copied";
    setTimeout(() => (made.textContent = label), 2000);
  };
  const made = button(label, run, style);
  made.ariaLive = "polite";
  return made;
}

export const link = (path: string, ...children: Child[]): HTMLElement => h("a", { href: `#/${path}` }, children);

export const code = (text: string): HTMLElement => h("code", {}, text);

export const badge = (state: string): HTMLElement => h("span", { class: "badge", "data-state": state }, state);

export const actions = (...children: Child[]): HTMLElement => h("div", { class: "actions" }, children);

export const heading = (title: Child, ...controls: Child[]): HTMLElement =>
  h("header", { class: "heading" }, h("h1", {}, title), actions(controls));

export const empty = (title: string, ...advice: Child[]): HTMLElement =>
  h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, advice));

export const problem = (error: unknown): HTMLElement => h("p", { class: "problem", role: "alert" }, messageOf(error));

export const facts = (pairs: Record<string, Child>): HTMLElement =>
  h(
    "dl",
    {},
    Object.entries(pairs).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value || "None")]),
  );

/** Each cell carries its heading, which a narrow screen shows beside it. */
export function table<T>(
  items: T[],
  keyOf: (item: T) => string,
  columns: Record<string, (item: T) => Child>,
): HTMLElement {
  const cells = (item: T): Child =>
    Object.entries(columns).map(([title, cell]) => h("td", { "data-title": title }, cell(item)));
  const rows = items.map((item) => h("tr", { "data-key": keyOf(item) }, cells(item)));
  const hasActions = rows.some((row) => row.querySelector("[data-title=Actions] :is(a, button)"));
  const titles = Object.keys(columns).map((title) =>
    h("th", { scope: "col", "data-title": title }, (title !== "Actions" || hasActions) && title),
  );
  return h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows));
}

export interface Live {
  element: HTMLElement;
  refresh: () => Promise<void>;
}

/** Shows what `load` gives, again at each interval if that has changed. After a failure the last result stays. */
export function live<T>(view: View, load: () => Promise<T>, render: (data: T) => Child, interval = 3000): Live {
  const trouble = h("div");
  const content = h("div", {}, h("p", { class: "muted" }, "Loading…"));
  let shown: string | undefined;
  let turns = 0;
  async function refresh(): Promise<void> {
    const turn = ++turns;
    try {
      const data = await load();
      await untouched(content);
      if (turn !== turns || view.signal.aborted) return;
      fill(trouble);
      const text = JSON.stringify(data);
      if (text !== shown) keepingPlace(content, () => fill(content, render(data)));
      shown = text;
    } catch (error) {
      if (turn !== turns || isAbort(error)) return;
      if (shown === undefined) fill(content);
      if (trouble.textContent !== messageOf(error)) fill(trouble, problem(error));
    }
  }
  void (async () => {
    for (await refresh(); interval !== 0 && !view.signal.aborted; ) {
      await sleep(interval);
      if (!document.hidden && !view.signal.aborted) await refresh();
    }
  })();
  if (interval !== 0) document.addEventListener("visibilitychange", () => document.hidden || refresh(), view);
  return { element: h("div", {}, trouble, content), refresh };
}
