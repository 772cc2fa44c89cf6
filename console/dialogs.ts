// Modal forms.
import { type Attributes, type Child, fill, h } from "./dom";
import { actions, button, problem } from "./widgets";

export interface Field {
  label: string;
  value?: string;
  help?: string;
  choices?: string[];
  lines?: number;
  attributes?: Attributes;
}

function controlOf(name: string, field: Field): HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement {
  const common = { name, id: `field-${name}`, "aria-describedby": `help-${name}`, ...field.attributes };
  const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...common };
  if (field.choices) {
    return h(
      "select",
      common,
      field.choices.map((choice) => h("option", { selected: choice === field.value }, choice)),
    );
  }
  return field.lines
    ? h("textarea", { rows: field.lines, ...typed }, field.value)
    : h("input", { value: field.value, ...typed });
}

function open(title: string, ...content: Child[]): HTMLDialogElement {
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title), content);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export interface Form<Name extends string> {
  title: string;
  text?: Child;
  fields: Record<Name, Field>;
  verb: string;
  dangerous?: boolean;
  /** If it throws, the form stays open with what was typed. */
  submit: (values: Record<Name, string>) => Promise<unknown>;
}

export function ask<Name extends string>(spec: Form<Name>): void {
  const rows = Object.entries<Field>(spec.fields).map(([name, field]) => [
    h("label", { for: `field-${name}` }, field.label),
    controlOf(name, field),
    h("small", { id: `help-${name}` }, field.help),
  ]);
  const trouble = h("div");
  const confirm = h("button", { class: spec.dangerous ? "danger primary" : "primary" }, spec.verb);
  const cancel = button("Cancel", () => dialog.close());
  const form = h("form", {}, spec.text && h("p", {}, spec.text), rows, trouble, actions(cancel, confirm));
  const dialog = open(spec.title, form);
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (confirm.ariaBusy) return;
    confirm.ariaBusy = "true";
    try {
      await spec.submit(Object.fromEntries(new FormData(form)) as Record<Name, string>);
      dialog.close();
    } catch (error) {
      fill(trouble, problem(error));
    }
    confirm.ariaBusy = null;
  };
}

/** A button for what cannot be undone, which asks first. */
export function guarded(verb: string, what: string, text: string, submit: () => Promise<unknown>): HTMLElement {
  return button(
    verb,
    () => ask({ title: `${verb} ${what}?`, text, fields: {}, verb, dangerous: true, submit }),
    "danger",
  );
}

export function tell(title: string, ...content: Child[]): void {
  const dialog = open(title, content, actions(button("Close", () => dialog.close())));
}
