// The Terminal tab: a shell in the sandbox, which outlasts a reload or a change of page.
import { confirm } from "../../dialogs";
import { type Child, fill, h } from "../../dom";
import type { Sandbox } from "../../types";
import { actions, button, type View } from "../../widgets";
import { copyByButton, handlePastes, pasteByButton, takeClipboardKey } from "./clipboard";
import { Connection, type Status } from "./connection";
import { Emulator } from "./emulator";
import { abandon } from "./shells";
import { scrollByTouch, TouchKeys } from "./touch";

function handleKeys({ terminal }: Emulator, panel: HTMLElement): void {
  terminal.attachCustomKeyEventHandler((event) => {
    if (event.key !== "Tab" || !event.shiftKey) return !takeClipboardKey(terminal, event);
    // Tab goes to the shell, so Shift+Tab is the way out. The browser goes on from the panel to what precedes it.
    if (event.type === "keydown") panel.focus();
    return false;
  });
}

/** Fills the panel with a terminal, until `signal` is aborted. `again` starts over. */
function mount(panel: HTMLElement, sandbox: string, owner: string, signal: AbortSignal, again: () => void): void {
  const screen = h("div", { class: "terminal-screen" });
  const status = h("span", { class: "terminal-status", role: "status" });
  const warning = h("div", { role: "alert" });
  let state: Status["state"] = "waiting";
  const replace = async (): Promise<void> => {
    const cost = "This shell ends, and so do the programs that run in it.";
    if (state !== "ended" && !(await confirm("Start a new shell?", cost, "New shell"))) return;
    abandon(sandbox);
    again();
  };
  const reconnect = button("Reconnect", again, "primary");
  const tools = actions(
    reconnect,
    button("Copy", () => copyByButton(emulator)),
    button("Paste", () => pasteByButton(terminal)),
    button("New shell", replace),
  );
  fill(panel, h("header", {}, status, tools), warning, screen);

  const emulator = new Emulator(screen, signal);
  const { terminal } = emulator;
  const keys = new TouchKeys(terminal);
  const reporter = {
    status(next: Status): void {
      status.dataset.state = state = next.state;
      reconnect.hidden = state !== "detached";
      if (status.textContent !== next.text) fill(status, next.text);
    },
    warn(text: string): void {
      const dismiss = button("Dismiss", () => (fill(warning), terminal.focus()));
      fill(warning, h("p", { class: "terminal-warning" }, text, dismiss));
    },
  };
  const connection = new Connection(sandbox, owner, emulator, reporter, signal);
  emulator.onInput((text) => connection.type(new TextEncoder().encode(keys.modify(text))));
  terminal.onBinary((text) => connection.type(Uint8Array.from(text, (one) => one.charCodeAt(0))));
  terminal.onResize(() => connection.resize());
  handleKeys(emulator, panel);
  handlePastes(terminal);
  scrollByTouch(terminal, screen);
  panel.append(keys.element);
  if (!document.querySelector("dialog[open]")) terminal.focus();
  void connection.run();
}

export function terminalTab(view: View, sandbox: Sandbox): Child {
  const panel = h("div", { class: "terminal-panel", tabindex: -1 });
  let mounted = new AbortController();
  view.signal.addEventListener("abort", () => mounted.abort());
  function start(): void {
    mounted.abort();
    mounted = new AbortController();
    if (!view.signal.aborted) mount(panel, sandbox.id, view.caller.api_key.id, mounted.signal, start);
  }
  // xterm.js measures its letters, so the panel has to be on the page first.
  setTimeout(start);
  const hint =
    "Shift+Tab leaves the terminal. Select text and press Ctrl+C to copy it, and Ctrl+V to paste (⌘ on a Mac).";
  return [panel, h("p", { class: "muted terminal-hint" }, hint)];
}
