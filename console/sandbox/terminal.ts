// A shell in the sandbox. It outlasts a change of page, since the tab remembers its session.
import { FitAddon } from "@xterm/addon-fit";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { Terminal } from "@xterm/xterm";
import { ApiError, call, fromBase64, sleep, toBase64 } from "../api";
import { type Child, fill, h } from "../dom";
import type { Sandbox, Session } from "../types";
import { actions, button, messageOf, type View } from "../widgets";
import { pathOf } from "./lifecycle";

const FONT = { fontFamily: "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace", fontSize: 13 };
const SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash -l; exec sh -l"];
const INPUT_PIECE = 32768;

interface Frame {
  type: string;
  seq?: number;
  data_base64?: string;
  exit_code?: number;
  code?: string;
  message?: string;
}

class Shell {
  private readonly terminal = new Terminal({
    ...FONT,
    allowProposedApi: true,
    cursorBlink: true,
    scrollback: 5000,
    theme: { background: "#0d151b" },
  });
  private readonly fitter = new FitAddon();
  private readonly decoder = new TextDecoder();
  private readonly memory: string;
  private socket: WebSocket | null = null;
  private sent = 0;
  private received = 0;
  private attached = false;
  private over = false;

  constructor(
    private readonly view: View,
    private readonly id: string,
    private readonly screen: HTMLElement,
    private readonly status: HTMLElement,
  ) {
    this.memory = `berth-terminal-${id}`;
  }

  async run(): Promise<void> {
    const { terminal } = this;
    terminal.open(this.screen);
    terminal.loadAddon(this.fitter);
    terminal.loadAddon(new Unicode11Addon());
    terminal.unicode.activeVersion = "11";
    terminal.onData((text) => this.type(text));
    // Tab goes to the shell, so the keyboard needs another way out.
    for (const part of this.screen.querySelectorAll<HTMLElement>(".xterm, .xterm-viewport")) part.tabIndex = -1;
    terminal.attachCustomKeyEventHandler((event) => !(event.key === "Tab" && event.shiftKey));
    const sizes = new ResizeObserver(() => this.fit());
    sizes.observe(this.screen);
    this.view.signal.addEventListener("abort", () => {
      sizes.disconnect();
      this.socket?.close();
      terminal.dispose();
    });
    this.fit();
    terminal.focus();
    while (!this.over && !this.view.signal.aborted) {
      try {
        await this.converse(await this.session());
      } catch (error) {
        this.show(messageOf(error));
      }
      await sleep(1000);
    }
  }

  private async session(): Promise<Session> {
    const path = pathOf(this.id);
    const earlier = sessionStorage.getItem(this.memory);
    try {
      if (earlier) return await call<Session>("POST", `${path}/sessions/${earlier}:renew`);
    } catch (error) {
      if (!(error instanceof ApiError) || error.status === 0 || error.status >= 429) throw error;
    }
    const size = { cols: this.terminal.cols, rows: this.terminal.rows };
    const made = await call<Session>("POST", `${path}/terminal-sessions`, {
      command: SHELL,
      size,
      env: { TERM: "xterm-256color" },
    });
    sessionStorage.setItem(this.memory, made.id);
    this.received = 0;
    return made;
  }

  private async converse({ attach }: Session): Promise<void> {
    if (this.view.signal.aborted) return;
    if (!attach) throw new Error("the terminal’s session has ended");
    this.attached = false;
    const socket = new WebSocket(`${location.origin.replace("http", "ws")}${attach.url}?after=${this.received}`);
    socket.onopen = () => {
      this.socket = socket;
      this.send({ type: "attach", token: attach.token });
      if (this.view.signal.aborted) socket.close();
    };
    socket.onmessage = (message: MessageEvent<string>) => this.take(JSON.parse(message.data) as Frame);
    await new Promise((resolve) => (socket.onclose = resolve));
    if (!this.over) this.show("Reconnecting…");
  }

  private take(frame: Frame): void {
    // A paused sandbox may refuse a resize, which does not end its shell.
    if (this.attached && frame.code === "sandbox_not_running") return;
    if (frame.type === "process_started" || frame.type === "attached") {
      this.attached = true;
      this.show("Connected. Shift+Tab leaves the terminal.");
      this.send({ type: "resize", cols: this.terminal.cols, rows: this.terminal.rows });
    } else if (frame.type === "stdout") {
      this.received = frame.seq ?? this.received;
      this.terminal.write(this.decoder.decode(fromBase64(frame.data_base64 ?? ""), { stream: true }));
    } else if (frame.type === "process_exited" || (frame.type === "error" && frame.seq === undefined)) {
      this.over = true;
      sessionStorage.removeItem(this.memory);
      const again = button("New shell", () => dispatchEvent(new HashChangeEvent("hashchange")));
      this.show(
        frame.message ? messageOf(frame.message) : `The shell has ended with code ${frame.exit_code ?? "unknown"}.`,
        again,
      );
    }
  }

  private show(text: string, control?: Child): void {
    fill(this.status, h("span", { class: "muted", role: "status" }, text), control);
  }

  private send(frame: object): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(frame));
  }

  private type(text: string): void {
    const bytes = new TextEncoder().encode(text);
    for (let at = 0; at < bytes.length; at += INPUT_PIECE) {
      this.send({ type: "input", seq: ++this.sent, data_base64: toBase64(bytes.subarray(at, at + INPUT_PIECE)) });
    }
  }

  private fit(): void {
    this.fitter.fit();
    this.send({ type: "resize", cols: this.terminal.cols, rows: this.terminal.rows });
  }
}

export function terminalTab(view: View, sandbox: Sandbox): Child {
  const screen = h("div", { class: "screen" });
  const status = actions(h("span", { class: "muted" }, "Connecting…"));
  // It measures its letters, so it has to be on the page first.
  setTimeout(() => void (view.signal.aborted || new Shell(view, sandbox.id, screen, status).run()));
  return [h("div", { class: "terminal-frame" }, screen), status];
}
