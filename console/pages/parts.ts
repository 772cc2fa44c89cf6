// What several pages of the menu are made of.
import { ApiError } from "../api";
import { FieldError } from "../dialogs";
import { type Child, h } from "../dom";
import { code, link, messageOf } from "../widgets";

export const ADMIN = "/admin/api/v1";

export const back = (path: string, title: string): Child => h("p", { class: "back" }, link(path, `← ${title}`));

/** A sentence below a page's heading. */
export const intro = (...text: Child[]): HTMLElement => h("p", { class: "intro" }, text);

export const muted = (text: string): HTMLElement => h("span", { class: "muted" }, text);

export const notice = (...text: Child[]): HTMLElement => h("div", { class: "notice" }, text);

export const section = (title: string, ...controls: Child[]): HTMLElement =>
  h("header", { class: "section" }, h("h2", {}, title), controls);

/** One below the other. False if there are none. */
export const codes = (texts: string[] = []): Child =>
  texts.length > 0 &&
  h(
    "ul",
    { class: "codes" },
    texts.map((text) => h("li", {}, code(text))),
  );

export const digest = (hash: string): string => hash.replace("sha256:", "").slice(0, 12);

/** A bar with a segment for each part. */
export function gauge(whole: number, ...parts: number[]): HTMLElement {
  const segments = parts.map((part) => {
    const segment = h("span");
    segment.style.width = `${Math.min(100, (100 * part) / (whole || 1))}%`;
    return segment;
  });
  return h("span", { class: "gauge", "aria-hidden": "true" }, segments);
}

export const wholeNumber = (min: number, placeholder?: string) => ({ type: "number", min, placeholder });

export const numberOrNull = (text: string): number | null => (text === "" ? null : Number(text));

/** For a name that goes into a request's path, where the server could not refuse it by its field. */
export function checkedName(text: string): string {
  const name = text.trim();
  if (/^\w[\w.-]*$/.test(name)) return name;
  throw new FieldError(
    "name",
    "Name takes letters, digits, dots, dashes and underscores, and starts with no dot or dash",
  );
}

/** Shows a 409 beside the field that has to change. */
export const conflictIn =
  (field: string, advice = "") =>
  (error: unknown): never => {
    if (error instanceof ApiError && error.status === 409) throw new FieldError(field, messageOf(error) + advice);
    throw error;
  };
