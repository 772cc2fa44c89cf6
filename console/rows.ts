// The part of a form that takes any number of rows, such as variables or mounts.
import { type Attributes, h } from "./dom";
import { type Choice, FieldError, options } from "./fields";
import { button } from "./widgets";

export interface Column {
  label: string;
  choices?: Choice[];
  /** A text area, since a one-line input would turn pasted line breaks into spaces. */
  multiline?: boolean;
  attributes?: Attributes;
}

type Cell = HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement;

function cellOf({ label, choices, multiline, attributes }: Column): Cell {
  if (choices) return h("select", { "aria-label": label }, options(choices));
  const typed = {
    "aria-label": label,
    placeholder: label,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
  };
  return multiline ? h("textarea", { rows: 1, ...typed, ...attributes }) : h("input", { ...typed, ...attributes });
}

export class Rows {
  readonly element: HTMLElement;
  private readonly rows = new Set<Cell[]>();

  /** `noun` is what a row stands for, as in "Add a variable". */
  constructor(noun: string, columns: Column[]) {
    const append = (): void => {
      const cells = columns.map(cellOf);
      const remove = button("×", () => (this.rows.delete(cells), row.remove(), add.focus()));
      remove.ariaLabel = `Remove the ${noun}`;
      const row = h("div", { class: "row" }, cells, remove);
      this.rows.add(cells);
      add.before(row);
      cells[0].focus();
    };
    const add = button(`Add a ${noun}`, append);
    this.element = h("div", { class: "rows" }, add);
  }

  /** Without the rows that were left empty. */
  get values(): string[][] {
    return [...this.rows].map((cells) => cells.map((cell) => cell.value)).filter((row) => row.some(Boolean));
  }
}

export const pairRows = (noun: string, key: string): Rows =>
  new Rows(noun, [{ label: key }, { label: "Value", multiline: true }]);

/** Rows of a name and a value, as an object. `field` is the form's field that gets the blame for a repeated name. */
export function recordOf(field: string, rows: string[][]): Record<string, string> {
  const record = new Map<string, string>();
  for (const [typed, value] of rows) {
    const name = typed.trim();
    if (!name) throw new FieldError(field, "each value needs a name");
    if (record.has(name)) throw new FieldError(field, `“${name}” is given twice`);
    record.set(name, value);
  }
  return Object.fromEntries(record);
}
