// The uploads and downloads under way. They are shown beside the toasts, so they stay in view on every page.
import { onSignOut } from "../../api";
import { type Child, fill, h } from "../../dom";
import { bytes } from "../../format";
import { actions, button, messageOf, toasts } from "../../widgets";

const LINGER_MS = 4000;

const transfers = new Set<Transfer>();
const rows = h("ul");
const cancelAll = button("Cancel all", () => transfers.forEach((one) => one.isCancellable && one.cancel()));
const tray = h(
  "section",
  { class: "tray", "aria-label": "Transfers", "aria-live": "off" },
  h("header", {}, h("strong", {}, "Transfers"), cancelAll),
  rows,
);

function showTray(): void {
  cancelAll.hidden = [...transfers].filter((one) => one.isCancellable).length < 2;
  if (transfers.size === 0) tray.remove();
  else if (tray.parentNode !== toasts) toasts.prepend(tray);
}

/** `finishing` means that every byte is on its way, so a cancel could no longer stop the file. */
type Stage = "waiting" | "moving" | "finishing" | "settled";

export class Transfer {
  private readonly cancelled = new AbortController();
  readonly signal = this.cancelled.signal;
  private stage: Stage = "waiting";
  private readonly bar = h("progress");
  private readonly status = h("div");
  private readonly controls = actions();
  private readonly row: HTMLElement;

  constructor(
    name: string,
    place: string,
    private readonly size: number,
  ) {
    this.bar.ariaLabel = name;
    const about = h("div", {}, h("strong", {}, name), h("small", {}, place), this.bar, this.status);
    rows.append((this.row = h("li", {}, about, this.controls)));
    transfers.add(this);
    this.wait();
  }

  get isCancellable(): boolean {
    return this.stage === "waiting" || this.stage === "moving";
  }

  get isSettled(): boolean {
    return this.stage === "settled";
  }

  wait(): void {
    this.bar.value = 0;
    this.enter("waiting", h("small", {}, "Waiting…"), this.cancelButton());
  }

  advance(count: number): void {
    if (this.stage === "waiting") this.enter("moving", null, this.cancelButton());
    this.bar.value = count / Math.max(this.size, count, 1);
    fill(this.status, h("small", {}, `${bytes(count)} of ${bytes(Math.max(this.size, count))}`));
  }

  finish(): void {
    this.bar.value = 1;
    this.enter("finishing", h("small", {}, "Finishing…"));
  }

  succeed(text: string): void {
    this.enter("settled", h("small", { class: "good", role: "status" }, text));
    setTimeout(() => this.cancel(), LINGER_MS);
  }

  /** The row stays until the user has answered. */
  question(text: string, ...answers: Child[]): void {
    this.enter("settled", h("small", { class: "warn", role: "alert" }, text), answers);
  }

  fail(error: unknown, retry?: () => unknown): void {
    if (this.signal.aborted) return;
    const controls = [retry && button("Retry", retry), button("Dismiss", () => this.cancel())];
    this.enter("settled", h("small", { class: "bad", role: "alert" }, messageOf(error)), controls);
  }

  cancel(): void {
    this.cancelled.abort();
    this.row.remove();
    transfers.delete(this);
    showTray();
  }

  private cancelButton(): HTMLElement {
    return button("Cancel", () => this.cancel());
  }

  private enter(stage: Stage, status: Child, controls?: Child): void {
    const needsUser = stage === "settled" && controls;
    this.stage = stage;
    this.bar.hidden = stage === "settled";
    fill(this.status, status);
    fill(this.controls, controls);
    showTray();
    if (needsUser) this.row.scrollIntoView({ block: "nearest" });
  }
}

onSignOut(() => transfers.forEach((one) => one.cancel()));
addEventListener("beforeunload", (event) => [...transfers].some((one) => !one.isSettled) && event.preventDefault());
