// The server's own OpenAPI document.

export interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: string;
  enum?: unknown[];
  items?: Schema;
  properties?: Record<string, Schema>;
  additionalProperties?: Schema | boolean;
  required?: string[];
  anyOf?: Schema[];
}

export type Content = Record<string, { schema: Schema }>;

interface Operation {
  operationId: string;
  summary: string;
  "x-berth-role"?: string;
  security: object[];
  parameters: { name: string; in: string }[];
  requestBody?: { required: boolean; content: Content };
  responses: Record<string, { content?: Content }>;
}

export interface Route extends Operation {
  method: string;
  path: string;
}

export interface Spec {
  servers: { url: string }[];
  paths: Record<string, Record<string, unknown> & { servers?: { url: string }[] }>;
  components: { schemas: Record<string, Schema> };
}

/** All but the console's own files. */
export const routesOf = (spec: Spec): Route[] =>
  Object.entries(spec.paths)
    .flatMap(([path, { servers, ...methods }]) => {
      const prefix = (servers ?? spec.servers)[0].url.replace(/\/$/, "");
      return Object.entries(methods).map(([method, one]) => ({
        ...(one as Operation),
        method: method.toUpperCase(),
        path: prefix + path,
      }));
    })
    .filter((route) => !route.path.startsWith("/console"));

export const nameOf = (schema: Schema): string => schema.$ref?.split("/").at(-1) ?? "";

/** In TypeScript's notation. */
export function outline(spec: Spec, schema: Schema, indent = ""): string {
  const inner = (part: Schema): string => outline(spec, part, indent);
  if (schema.$ref) return inner(spec.components.schemas[nameOf(schema)]);
  if (schema.enum) return schema.enum.map((one) => JSON.stringify(one)).join(" | ");
  if (schema.items) return schema.items.enum ? `(${inner(schema.items)})[]` : `${inner(schema.items)}[]`;
  if (!schema.properties && typeof schema.additionalProperties === "object")
    return `{ [name]: ${inner(schema.additionalProperties)} }`;
  if (!schema.properties) return (schema.anyOf?.map(inner) ?? [schema.type ?? "any"].flat()).join(" | ");
  const members = Object.entries(schema.properties).map(([name, member]) => {
    const note = member.description ? `${indent}  // ${member.description}\n` : "";
    const mark = schema.required?.includes(name) ? "" : "?";
    return `${note}${indent}  ${name}${mark}: ${outline(spec, member, `${indent}  `)}\n`;
  });
  return `{\n${members.join("")}${indent}}${schema.type?.includes("null") ? " | null" : ""}`;
}
