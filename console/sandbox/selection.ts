// Choosing many sandboxes in the list, and suspending or deleting them together.
import { all, call, isAbort } from "../api";
import { ask } from "../dialogs";
import { fill, h } from "../dom";
import { counted } from "../format";
import type { AllAccepted, Sandbox } from "../types";
import { actions, button, messageOf, toast, type View } from "../widgets";
import { idempotencyKey } from "./admission";
import { nameOf } from "./lifecycle";

const sandboxes = (count: number): string => counted(count, "sandbox", "sandboxes");

const outcomes = {
  suspend: { done: "Suspended", skipped: "not in memory" },
  delete: { done: "Deleted", skipped: "gone already" },
};
type Verb = keyof typeof outcomes;

/** Resolves once the server has accepted them. How they ended is told later, on whatever page. */
async function applyToAll(verb: Verb, ids: string[]): Promise<void> {
  const key = idempotencyKey();
  const send = (headers: Record<string, string>): Promise<AllAccepted> =>
    call("POST", `/v1/sandboxes:${verb}`, { sandbox_ids: ids }, { headers });
  let { operations } = await send(key);
  async function report(): Promise<void> {
    // The same key starts nothing anew, and waits for the same operations.
    while (operations.some((one) => !one.operation)) ({ operations } = await send({ ...key, Prefer: "wait=30" }));
    const failures = operations.flatMap((one) => one.operation?.terminal_error?.message ?? []);
    const skipped = ids.length - operations.length;
    const parts = [
      `${outcomes[verb].done} ${sandboxes(operations.length - failures.length)}.`,
      skipped > 0 && ` ${counted(skipped, "was", "were")} ${outcomes[verb].skipped}.`,
      failures.length > 0 && ` ${failures.length} failed: ${failures[0]}`,
    ];
    toast(parts, failures.length > 0);
  }
  report().catch((error: unknown) => isAbort(error) || toast(`The outcome is not known. ${messageOf(error)}`, true));
}

/** It lasts across refreshes and the list's pages. */
export class Selection {
  readonly element = h("div", { class: "selection", hidden: true });
  private readonly names = new Map<string, string>();
  private readonly boxes = new Map<string, HTMLInputElement>();
  private readonly pageBox = h("input", { type: "checkbox", "aria-label": "Select all on this page" });
  private readonly summary = h("span", { role: "status" });
  private readonly everything = button("Select all that match", () => this.selectAll());
  private readonly controls = actions(
    this.everything,
    button("Clear", () => (this.clear(), this.pageBox.focus())),
    button("Suspend selected", () => this.askTo("suspend", "Suspend", "Each is saved to disk, and can be woken.")),
    button("Delete selected", () => this.askTo("delete", "Delete", "All files and processes are lost."), "danger"),
  );
  private shown: Sandbox[] = [];
  private hasMore = false;

  /** `listed` gives the path of the list, with its filters. */
  constructor(
    private readonly view: View,
    private readonly listed: () => string,
  ) {
    this.element.append(h("label", {}, this.pageBox, this.summary), this.controls);
    this.pageBox.onchange = () => this.choose(this.shown, this.pageBox.checked);
  }

  /** Takes the rows that the list is about to draw, and whether it has other pages. */
  show(page: Sandbox[], hasMore: boolean): void {
    [this.shown, this.hasMore] = [page, hasMore];
    this.boxes.clear();
    if (!hasMore) for (const id of this.names.keys()) if (!page.some((one) => one.id === id)) this.names.delete(id);
    this.update();
  }

  checkbox(sandbox: Sandbox): HTMLElement {
    const box = h("input", {
      type: "checkbox",
      "aria-label": `Select ${nameOf(sandbox)}`,
      checked: this.names.has(sandbox.id),
    });
    box.onchange = () => this.choose([sandbox], box.checked);
    this.boxes.set(sandbox.id, box);
    return box;
  }

  forget(id: string): void {
    if (this.names.delete(id)) this.update();
  }

  clear(): void {
    this.names.clear();
    this.update();
  }

  private choose(some: Sandbox[], chosen: boolean): void {
    for (const sandbox of some) {
      if (chosen) this.names.set(sandbox.id, nameOf(sandbox));
      else this.names.delete(sandbox.id);
    }
    this.update();
  }

  private async selectAll(): Promise<void> {
    const path = this.listed();
    const matches = await all<Sandbox>(path, this.view);
    if (path !== this.listed()) return;
    this.names.clear();
    this.choose(matches, true);
    if (matches.length >= 5000) toast("The newest 5000 are selected, which is the most that one request takes.");
  }

  private update(): void {
    const { size } = this.names;
    const here = this.shown.filter((one) => this.names.has(one.id)).length;
    for (const [id, box] of this.boxes) box.checked = this.names.has(id);
    this.pageBox.checked = here > 0 && here === this.shown.length;
    this.pageBox.indeterminate = here > 0 && !this.pageBox.checked;
    fill(
      this.summary,
      size === 0 ? "Select all on this page" : `${size} selected`,
      size > here && `, ${size - here} of them not on this page`,
    );
    this.element.hidden = this.shown.length === 0 && size === 0;
    this.controls.hidden = size === 0;
    this.everything.hidden = !this.hasMore;
  }

  private askTo(verb: Verb, word: string, consequence: string): void {
    const [ids, names] = [[...this.names.keys()], [...this.names.values()]];
    const which = names.slice(0, 5).join(", ") + (names.length > 5 ? ` and ${names.length - 5} more` : "");
    ask({
      title: `${word} ${sandboxes(ids.length)}?`,
      text: [h("strong", {}, which), h("br"), consequence],
      fields: {},
      verb: word,
      dangerous: verb === "delete",
      irreversible: true,
      submit: () => applyToAll(verb, ids).then(() => this.clear()),
    });
  }
}
