// The fields of a form, and the way from a refusal to the field that it is about.
import { ApiError } from "./api";
import { type Attributes, type Child, fill, h } from "./dom";
import { messageOf, problem } from "./widgets";

/** A value, or a value and the words that stand for it. */
export type Choice = string | [value: string, label: string];

export interface Field {
  label: string;
  value?: string;
  help?: Child;
  choices?: Choice[];
  /** Makes it a text area, whose value is exactly what was pasted. */
  lines?: number;
  /** Hides the letters of a text area. */
  masked?: boolean;
  /** Its value is "on" or empty. */
  checkbox?: boolean;
  /** The API's names for it, such as `memory_mib`. A refusal that names one is shown beside it, with its label. */
  api?: string[];
  /** Matches the refusals that are about it without naming it, such as that of a name in use. */
  about?: RegExp;
  /** Shown in place of a control. `submit` has to read it by itself. */
  editor?: Child;
  /** Fields of the same section are folded away together, under this title. */
  section?: string;
  width?: "half" | "third";
  /** While this is false, the field is hidden and its value is empty. */
  when?: (values: Record<string, string>) => boolean;
  attributes?: Attributes;
}

/** Thrown by a form's `submit`, it is shown beside the field of that name. */
export class FieldError extends Error {
  constructor(
    readonly field: string,
    message: string,
  ) {
    super(message);
  }
}

/** Gives what `parse` does, and blames its failure on the field. */
export function parsed<T>(field: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw new FieldError(field, messageOf(error));
  }
}

export const options = (choices: Choice[], chosen?: string): HTMLOptionElement[] =>
  choices
    .map((choice) => (typeof choice === "string" ? [choice, choice] : choice))
    .map(([value, label]) => h("option", { value, selected: value === chosen }, label));

type Control = HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement | HTMLFieldSetElement;

function controlOf(name: string, id: string, field: Field): Control {
  const common = { name, id, "aria-describedby": `${id}-problem ${id}-help`, ...field.attributes };
  const typed = { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...common };
  if (field.editor) return h("fieldset", { ...common, "aria-label": field.label, tabindex: -1 }, field.editor);
  if (field.choices) return h("select", common, options(field.choices, field.value));
  if (field.checkbox) return h("input", { type: "checkbox", checked: Boolean(field.value), ...common });
  if (field.lines) return h("textarea", { rows: field.lines, class: field.masked && "masked", ...typed }, field.value);
  return h("input", { value: field.value, ...typed });
}

let made = 0;

export class FieldRow {
  readonly element: HTMLElement;
  readonly control: Control;
  private readonly trouble: HTMLElement;
  private pasted = "";

  constructor(
    readonly name: string,
    readonly field: Field,
  ) {
    const id = `field-${++made}`;
    this.control = controlOf(name, id, field);
    this.trouble = h("div", { id: `${id}-problem` });
    const label = field.editor ? h("strong", {}, field.label) : h("label", { for: id }, field.label);
    this.element = h(
      "div",
      { class: `field ${field.checkbox ? "check" : (field.width ?? "")}` },
      field.checkbox ? [this.control, label] : [label, this.control],
      this.trouble,
      h("small", { id: `${id}-help` }, field.help),
    );
    this.element.onpaste = (event) => (this.pasted = event.clipboardData?.getData("text/plain") ?? "");
    this.element.oninput = () => this.complain(null);
  }

  get value(): string {
    const { control, field, pasted } = this;
    if (this.element.hidden || control instanceof HTMLFieldSetElement) return "";
    if (field.checkbox) return (control as HTMLInputElement).checked ? "on" : "";
    // A text area turns each carriage return into a line feed.
    return field.lines && control.value === pasted.replace(/\r\n?/g, "\n") ? pasted : control.value;
  }

  complain(message: string | null): void {
    fill(this.trouble, message !== null && problem(message));
    this.control.ariaInvalid = message === null ? null : "true";
  }

  /** What is wrong by the field's own attributes, such as `required` and `min`. */
  get flaw(): string | null {
    if (this.element.hidden || this.control.validity.valid) return null;
    if (!this.control.validity.valueMissing) return this.control.validationMessage;
    return this.field.checkbox ? "tick this to go on" : `${this.subject} is required`;
  }

  /** The label without its unit: "Memory" for "Memory, in MiB". */
  private get subject(): string {
    return this.field.label.split(",")[0];
  }

  /** Where the path of a refused value, such as `resources.vcpu`, has a name of this field, and what follows it. */
  private find(path: string): { at: number; rest: string } | undefined {
    for (const name of this.field.api ?? [this.name]) {
      const at = `.${path}.`.replaceAll("[", ".").indexOf(`.${name}.`);
      if (at >= 0) return { at, rest: path.slice(at + name.length) };
    }
    return undefined;
  }

  /** The error in the form's words, if it may be about this field. The lowest rank fits best. */
  explain(error: unknown): { message: string; rank: number } | null {
    if (this.element.hidden) return null;
    if (error instanceof FieldError) return error.field === this.name ? { message: error.message, rank: 0 } : null;
    if (!(error instanceof ApiError)) return null;
    const { message } = error;
    const path = error.details.field ?? /^[\w.[\]]*/.exec(message)?.[0] ?? "";
    const found = this.find(path);
    if (!found) return this.field.about?.test(message) ? { message, rank: 1000 } : null;
    const item = /^\[(\d+)\]/.exec(found.rest)?.[1];
    const entry = this.field.editor && found.rest.startsWith(".") ? `“${found.rest.slice(1)}”` : this.subject;
    const subject = item ? `${this.subject}: entry ${Number(item) + 1}` : entry;
    return { message: message.startsWith(path) ? subject + message.slice(path.length) : message, rank: found.at };
  }
}

/** The rows in their order, with those of a section inside a fold. */
export function layOut(rows: FieldRow[]): HTMLElement {
  const form = h("div", { class: "fields" });
  const sections = new Map<string | undefined, HTMLElement>([[undefined, form]]);
  for (const { field, element } of rows) {
    if (!sections.has(field.section)) {
      sections.set(field.section, h("div", { class: "fields" }));
      form.append(h("details", {}, h("summary", {}, field.section), sections.get(field.section)));
    }
    sections.get(field.section)?.append(element);
  }
  return form;
}
