// What a phone lacks: the keys that its keyboard does not have, and a wheel to scroll with.
import type { Terminal } from "@xterm/xterm";
import { h } from "../../dom";

const ARROWS = { Left: ["←", "D"], Down: ["↓", "B"], Up: ["↑", "A"], Right: ["→", "C"] };

export class TouchKeys {
  readonly element: HTMLElement;
  private readonly control: HTMLButtonElement;

  constructor(private readonly terminal: Terminal) {
    this.control = this.key("Ctrl", () => this.hold(!this.isHeld));
    this.hold(false);
    const arrows = Object.entries(ARROWS).map(([name, [sign, final]]) => this.key(sign, () => this.arrow(final), name));
    this.element = h(
      "div",
      { class: "terminal-keys", role: "group", "aria-label": "Terminal keys" },
      this.key("Esc", () => terminal.input("\x1b")),
      this.key("Tab", () => terminal.input("\t")),
      this.control,
      arrows,
    );
  }

  /** Ctrl holds for one key. */
  modify(text: string): string {
    if (!this.isHeld || text.length !== 1) return text;
    this.hold(false);
    return /[ @-_a-z]/.test(text) ? String.fromCharCode(text.charCodeAt(0) & 0x1f) : text;
  }

  private get isHeld(): boolean {
    return this.control.ariaPressed === "true";
  }

  private hold(held: boolean): void {
    this.control.ariaPressed = String(held);
  }

  private arrow(final: string): void {
    const plain = this.terminal.modes.applicationCursorKeysMode ? "O" : "[";
    this.terminal.input(`\x1b${this.isHeld ? "[1;5" : plain}${final}`);
    this.hold(false);
  }

  private key(sign: string, press: () => void, name?: string): HTMLButtonElement {
    const made = h("button", { type: "button", "aria-label": name }, sign);
    // If the button took the focus, the on-screen keyboard would close.
    made.onmousedown = (event) => event.preventDefault();
    made.onclick = () => {
      press();
      this.terminal.focus();
    };
    return made;
  }
}

/** xterm.js 6 does not scroll by touch. At either end of the scrollback, the page scrolls. */
export function scrollByTouch(terminal: Terminal, screen: HTMLElement): void {
  let last = 0;
  screen.addEventListener("touchstart", (event) => (last = event.touches[0].clientY), { passive: true });
  const move = (event: TouchEvent): void => {
    const { viewportY, baseY } = terminal.buffer.active;
    const distance = last - event.touches[0].clientY;
    if (event.touches.length > 1 || !event.cancelable || viewportY === (distance < 0 ? 0 : baseY)) return;
    event.preventDefault();
    const lineHeight = screen.clientHeight / terminal.rows;
    const lines = Math.trunc(distance / lineHeight);
    last -= lines * lineHeight;
    terminal.scrollLines(lines);
  };
  screen.addEventListener("touchmove", move, { passive: false });
}
