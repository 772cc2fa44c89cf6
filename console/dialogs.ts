// Modal forms, questions and notices.
import { isAbort, onSignOut } from "./api";
import { type Child, fill, h } from "./dom";
import { type Field, FieldRow, layOut } from "./fields";
import { markFocus } from "./place";
import { isCommitted } from "./undo";
import { actions, button, messageOf, problem, toast } from "./widgets";

export { type Field, FieldError, parsed } from "./fields";
export { undoable } from "./undo";

interface Dialog {
  element: HTMLDialogElement;
  close: () => void;
  /** Returns the focus to the control that opened it, or to that control's successor. */
  refocus: () => void;
}

const opened = new Set<Dialog>();

/** What was typed into text areas of forms that Escape or Back closed, by the form, the field and its first value. */
const drafts = new Map<string, string>();

onSignOut(() => drafts.clear());

export function closeDialogs(): void {
  for (const dialog of [...opened].reverse()) dialog.close();
}

function open(title: string, content: Child, closed?: () => void): Dialog {
  const element = h("dialog", { "aria-label": title }, h("h2", {}, title), content);
  const [outer, toOpener] = [[...opened].at(-1), markFocus()];
  const refocus = (): void => (outer && !opened.has(outer) ? outer.refocus() : toOpener());
  // The element's own event comes a moment later, in which an answer could arrive for a form that was cancelled.
  const close = (): void => {
    if (!opened.delete(dialog)) return;
    element.close();
    element.remove();
    refocus();
    closed?.();
  };
  const dialog = { element, close, refocus };
  opened.add(dialog);
  element.onclose = close;
  document.body.append(element);
  element.showModal();
  return dialog;
}

export interface Form<Name extends string> {
  title: string;
  text?: Child;
  fields: Record<Name, Field>;
  verb: string;
  /** Shows the verb in red, and implies `irreversible`. */
  dangerous?: boolean;
  /** Disables Cancel while `submit` runs. A form without it has to make its request through `undoable`. */
  irreversible?: boolean;
  /**
   * If it throws, the form stays open with what was typed. Cancel, Escape and leaving the page abort `signal`.
   * `report` shows what the form is waiting for.
   */
  submit: (values: Record<Name, string>, signal: AbortSignal, report: (status: Child) => void) => Promise<unknown>;
}

export function ask<Name extends string>(spec: Form<Name>): void {
  const rows = Object.entries<Field>(spec.fields).map(([name, field]) => new FieldRow(name, field));
  const values = (): Record<string, string> => Object.fromEntries(rows.map((row) => [row.name, row.value]));
  const trouble = h("div");
  const status = h("div", { class: "muted", role: "status" });
  const accept = h("button", { class: spec.dangerous ? "danger primary" : "primary" }, spec.verb);
  const cancel = button("Cancel", () => isLocked() || finish());
  const form = h(
    "form",
    { novalidate: true },
    spec.text && h("p", {}, spec.text),
    layOut(rows),
    h("footer", {}, trouble, status, actions(cancel, accept)),
  );
  let attempt: AbortController | null = null;
  const isLocked = (): boolean => cancel.disabled || (attempt !== null && isCommitted(attempt.signal));

  const areas = rows.flatMap(({ name, field, control }) =>
    control instanceof HTMLTextAreaElement && !field.masked
      ? [{ control, id: JSON.stringify([spec.title, name, field.value]) }]
      : [],
  );
  for (const { control, id } of areas) {
    control.value = drafts.get(id) ?? control.value;
    control.addEventListener("input", () => drafts.set(id, control.value));
  }

  function finish(): void {
    for (const { id } of areas) drafts.delete(id);
    dialog.close();
  }

  function showRelevant(): void {
    for (const row of rows) row.element.hidden = row.field.when?.(values()) === false;
  }

  /** Shows each message beside its field, and says whether there was any. */
  function complain(messageFor: (row: FieldRow) => string | null): boolean {
    for (const row of rows) row.complain(messageFor(row));
    const first = rows.find((row) => row.control.ariaInvalid);
    first?.element.closest("details")?.setAttribute("open", "");
    first?.control.focus();
    first?.element.scrollIntoView({ block: "center" });
    return first !== undefined;
  }

  function showRefusal(error: unknown): void {
    const explained = rows.map((row) => ({ row, ...row.explain(error) })).filter((one) => one.message);
    const [best] = explained.sort((a, b) => (a.rank ?? 0) - (b.rank ?? 0));
    if (!complain((row) => (row === best?.row && best.message) || null)) fill(trouble, problem(error));
  }

  function setBusy(busy: boolean): void {
    accept.ariaBusy = busy ? "true" : null;
    if (busy) accept.focus();
    cancel.disabled = busy && Boolean(spec.irreversible ?? spec.dangerous);
    fill(status, cancel.disabled && "This is under way, and can no longer be cancelled.");
  }

  async function submit(): Promise<void> {
    fill(trouble);
    if (complain((row) => row.flaw)) return;
    const { signal } = (attempt = new AbortController());
    let succeeded = false;
    setBusy(true);
    try {
      await spec.submit(values(), signal, (text) => fill(status, text));
      succeeded = true;
    } catch (error) {
      if (!signal.aborted) showRefusal(error);
      else if (cancel.disabled && !isAbort(error)) toast(messageOf(error), true);
    }
    attempt = null;
    setBusy(false);
    if (succeeded) finish();
  }

  showRelevant();
  form.oninput = form.onchange = showRelevant;
  form.onsubmit = (event) => {
    event.preventDefault();
    if (!attempt) void submit();
  };
  const dialog = open(spec.title, form, () => attempt?.abort());
  dialog.element.onkeydown = (event) => void (event.key === "Escape" && isLocked() && event.preventDefault());
  dialog.element.oncancel = (event) => (isLocked() ? event.preventDefault() : dialog.close());
}

/** Resolves to the verb that was chosen, or to null for Cancel. The last verb is the main one. */
export function choose(title: string, text: Child, verbs: string[], dangerous = false): Promise<string | null> {
  return new Promise((resolve) => {
    const style = (verb: string): string => (verb !== verbs.at(-1) ? "" : dangerous ? "danger primary" : "primary");
    const answers = verbs.map((verb) => button(verb, () => (resolve(verb), dialog.close()), style(verb)));
    const cancel = button("Cancel", () => dialog.close());
    const dialog = open(title, [h("p", {}, text), actions(cancel, answers)], () => resolve(null));
  });
}

export const confirm = async (title: string, text: Child, verb: string, dangerous = true): Promise<boolean> =>
  (await choose(title, text, [verb], dangerous)) !== null;

/** A button for what cannot be undone, which asks first. */
export function guarded(verb: string, what: string, text: Child, submit: () => Promise<unknown>): HTMLElement {
  const form = { title: `${verb} ${what}?`, text, fields: {}, verb, dangerous: true, submit: () => submit() };
  return button(verb, () => ask(form), "danger");
}

export function tell(title: string, ...content: Child[]): void {
  const dialog = open(title, [content, actions(button("Close", () => dialog.close()))]);
}
