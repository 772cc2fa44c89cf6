// The server's own OpenAPI document, to read.
import { get } from "../api";
import { type Child, fill, h } from "../dom";
import { code, empty, heading, live, type View } from "../widgets";

interface Schema {
  $ref?: string;
  type?: string | string[];
  enum?: unknown[];
  items?: Schema;
  properties?: Record<string, Schema>;
  required?: string[];
  oneOf?: Schema[];
  anyOf?: Schema[];
}

type Content = Record<string, { schema: Schema }>;

interface Operation {
  summary: string;
  "x-berth-role"?: string;
  parameters: { name: string; in: string }[];
  requestBody?: { content: Content };
  responses: Record<string, { content?: Content }>;
}

interface Spec {
  servers: { url: string }[];
  paths: Record<string, Record<string, unknown> & { servers?: { url: string }[] }>;
  components: { schemas: Record<string, Schema> };
}

/** In TypeScript's notation. */
function outline(spec: Spec, schema: Schema, indent = ""): string {
  if (schema.$ref) return outline(spec, spec.components.schemas[schema.$ref.split("/").at(-1) ?? ""], indent);
  if (schema.enum) return schema.enum.map((one) => JSON.stringify(one)).join(" | ");
  if (schema.items) return `${outline(spec, schema.items, indent)}[]`;
  if (!schema.properties) {
    return (
      (schema.oneOf ?? schema.anyOf)?.map((one) => outline(spec, one, indent)) ?? [schema.type ?? "any"].flat()
    ).join(" | ");
  }
  const members = Object.entries(schema.properties).map(
    ([name, member]) =>
      `${indent}  ${name}${schema.required?.includes(name) ? "" : "?"}: ${outline(spec, member, `${indent}  `)}\n`,
  );
  return `{\n${members.join("")}${indent}}`;
}

function entry(spec: Spec, method: string, path: string, operation: Operation): HTMLElement {
  const body = (title: string, content: Content = {}): Child =>
    Object.entries(content).map(([type, { schema }]) => [
      h("h3", {}, title, " ", h("small", {}, type)),
      type === "application/json" && h("pre", { tabindex: 0 }, outline(spec, schema)),
    ]);
  const [status, reply] = Object.entries(operation.responses)[0];
  const options = operation.parameters
    .filter((one) => one.in !== "path")
    .map((one) => [code(one.name), ` (${one.in}) `]);
  const role = operation["x-berth-role"];
  const summary = h(
    "summary",
    {},
    h("span", { class: "method", "data-method": method }, method),
    code(path),
    h("small", {}, operation.summary),
  );
  const made = h("details", {}, summary);
  made.ontoggle = () => {
    if (made.childElementCount > 1) return;
    const notes = h(
      "p",
      {},
      role ? `Needs the role ${role}. ` : "Takes no API key. ",
      options.length > 0 && ["Options: ", options],
    );
    made.append(
      h("div", {}, notes, body("Request", operation.requestBody?.content), body(`Reply ${status}`, reply.content)),
    );
  };
  return made;
}

function render(spec: Spec): Child {
  const entries = Object.entries(spec.paths).flatMap(([path, { servers, ...methods }]) => {
    const prefix = (servers ?? spec.servers)[0].url.replace(/\/$/, "");
    return Object.entries(methods).map(([method, one]) =>
      entry(spec, method.toUpperCase(), prefix + path, one as Operation),
    );
  });
  const search = h("input", { type: "search", "aria-label": "Search", placeholder: "Search the routes" });
  const list = h("div", { class: "routes" }, entries);
  search.oninput = () => {
    const found = entries.filter((one) =>
      one.firstChild?.textContent?.toLowerCase().includes(search.value.trim().toLowerCase()),
    );
    fill(list, found.length > 0 ? found : empty("No route matches", "Try a word such as fork or secret."));
  };
  return [h("div", { class: "actions bar" }, search, h("a", { href: "/openapi.json" }, "openapi.json")), list];
}

export const referencePage = (view: View): Child => [
  heading("API reference"),
  live(view, () => get<Spec>("/openapi.json"), render, 0).element,
];
