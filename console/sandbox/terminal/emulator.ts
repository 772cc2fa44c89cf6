// xterm.js, set up for output that nobody vouches for. Nothing that a guest prints reaches the clipboard or opens a page.
import { FitAddon } from "@xterm/addon-fit";
import { Unicode11Addon } from "@xterm/addon-unicode11";
import { Terminal } from "@xterm/xterm";
import { tell } from "../../dialogs";
import { h } from "../../dom";
import { code, toast } from "../../widgets";
import type { Size } from "./shells";
import { currentTheme } from "./themes";

/** A WebSocket cannot be slowed down, so the oldest output is skipped when this much waits to be drawn. */
const MAX_BACKLOG = 16 * 2 ** 20;
/** These control sequences repeat their work as often as they are told, which could freeze the tab. */
const REPEATING = ["b", "I", "L", "M", "S", "T", "Z"];
const MAX_REPEAT = 5000;

const encode = (text: string): Uint8Array => new TextEncoder().encode(text);
/** Starts with CAN, which ends any control sequence that the gap has cut. */
const GAP = encode("\x18\r\n\x1b[0;2m[Some output was skipped]\x1b[0m\r\n");

/** Every answer to a query is an escape sequence. So is a bracketed paste, which is the user's. */
const mayBeAnswer = (data: string): boolean => data.startsWith("\x1b") && !data.startsWith("\x1b[200~");

/** A link's text can differ from its address, so a click only shows the address. */
function offerLink(address: string): void {
  if (!/^https?:\/\//i.test(address)) return toast("That link does not lead to a web page.", true);
  const anchor = h("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, code(address));
  tell("A link from the sandbox", h("p", {}, "A program in the sandbox links to this address:"), h("p", {}, anchor));
  // The click may have been meant only to focus the terminal, so the next Enter must not open the link.
  anchor.closest("dialog")?.querySelector("button")?.focus();
}

interface Output {
  bytes: Uint8Array;
  replayed: boolean;
}

export class Emulator {
  readonly terminal = new Terminal({
    allowProposedApi: true,
    cursorBlink: true,
    fontFamily: "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace",
    fontSize: 13,
    linkHandler: { activate: (_, address) => offerLink(address) },
    logLevel: "off",
    minimumContrastRatio: 4.5,
    scrollback: 5000,
    theme: currentTheme(),
  });
  private readonly backlog: Output[] = [];
  private backlogBytes = 0;
  private skipped = false;
  /** xterm.js is given one piece at a time, so that it is known which piece a query came from. */
  private parsing: Output | null = null;

  constructor(screen: HTMLElement, signal: AbortSignal) {
    const { terminal } = this;
    const fitter = new FitAddon();
    terminal.loadAddon(fitter);
    terminal.loadAddon(new Unicode11Addon());
    terminal.unicode.activeVersion = "11";
    for (const final of REPEATING) terminal.parser.registerCsiHandler({ final }, ([n]) => Number(n) > MAX_REPEAT);
    terminal.open(screen);
    fitter.fit();
    const sizes = new ResizeObserver(() => fitter.fit());
    sizes.observe(screen);
    const themes = new MutationObserver(() => (terminal.options.theme = currentTheme()));
    themes.observe(document.documentElement, { attributeFilter: ["data-theme"] });
    signal.addEventListener("abort", () => {
      sizes.disconnect();
      themes.disconnect();
      this.backlog.length = 0;
      terminal.dispose();
    });
  }

  get size(): Size {
    return { cols: this.terminal.cols, rows: this.terminal.rows };
  }

  /** Takes keys, pastes and the answers to live queries. A replayed query's program no longer waits for an answer. */
  onInput(take: (text: string) => void): void {
    let half = "";
    this.terminal.onData((data) => {
      if (this.parsing?.replayed && mayBeAnswer(data)) return;
      // Firefox gives an emoji as two keys, one for each half of its surrogate pair.
      const text = half + data;
      half = /^[\ud800-\udbff]$/.test(data) ? data : "";
      if (!half) take(text);
    });
  }

  write(bytes: Uint8Array, replayed: boolean): void {
    this.backlog.push({ bytes, replayed });
    for (this.backlogBytes += bytes.length; this.backlogBytes > MAX_BACKLOG; this.skipped = true) this.dequeue();
    if (!this.parsing) this.parseNext();
  }

  noteGap(): void {
    this.write(GAP, false);
  }

  clear(): void {
    this.write(encode("\x18\x1bc"), false);
  }

  /** The screen and its scrollback, with wrapped lines joined. */
  text(): string {
    const { active } = this.terminal.buffer;
    let text = "";
    for (let row = 0; row < active.length; ++row) {
      text += active.getLine(row)?.translateToString(true) ?? "";
      if (!active.getLine(row + 1)?.isWrapped) text += "\n";
    }
    return text.trimEnd();
  }

  private dequeue(): Output | null {
    const oldest = this.backlog.shift() ?? null;
    this.backlogBytes -= oldest?.bytes.length ?? 0;
    return oldest;
  }

  private parseNext(): void {
    this.parsing = this.skipped ? { bytes: GAP, replayed: false } : this.dequeue();
    this.skipped = false;
    if (this.parsing) this.terminal.write(this.parsing.bytes, () => this.parseNext());
  }
}
