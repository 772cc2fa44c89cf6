// Values as people read and type them.
import type { Destination, Resources } from "./types";

export function bytes(count: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 4);
  const value = count / 1024 ** power;
  return `${value.toFixed(power === 0 || value >= 10 || Number.isInteger(value) ? 0 : 1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const mebibytes = (count: number): string => bytes(count * 2 ** 20);

export const size = (shape: Resources): string => `${shape.vcpu} vCPU, ${mebibytes(shape.memory_mib ?? 0)}`;

export const counted = (count: number, one: string, many: string): string => `${count} ${count === 1 ? one : many}`;

/** The API gives a duration in seconds. This gives it in the largest unit that divides it. */
export function duration(text: string): string {
  const seconds = Number(/^([\d.]+)s$/.exec(text)?.[1]);
  const unit = Object.entries({ d: 86400, h: 3600, m: 60 }).find(([, length]) => seconds % length === 0);
  return unit ? `${seconds / unit[1]}${unit[0]}` : text;
}

export function time(text: string | null): string {
  if (!text) return "";
  const date = new Date(text);
  const today = date.toDateString() === new Date().toDateString();
  return today
    ? date.toLocaleTimeString()
    : date.toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** The end of an id, which the command line takes too. */
export const short = (id: string): string => id.slice(-8);

export const words = (text: string): string[] => text.split(/[\s,]+/).filter(Boolean);

/** With a capital, unless it starts with a field's name. */
export const sentence = (text: string): string => text.replace(/^[a-z](?=[a-z]*( |$))/, (one) => one.toUpperCase());

export function rule(destination: Destination): string {
  const host = destination.domain ?? destination.wildcard_domain ?? destination.ip ?? destination.cidr ?? "";
  const ports = destination.ports?.length ? `:${destination.ports.join(",")}` : "";
  const address = ports && host.includes(":") ? `[${host}]` : host;
  const place = (destination.protocol ? `${destination.protocol}://` : "") + address + ports;
  const methods = destination.methods ? `${destination.methods.join(",")} ` : "";
  return methods + place + (destination.paths ?? []).join(" ");
}

/** The reverse of `rule`. The server judges what is in the parts. */
export function parseRule(text: string): Destination {
  const pattern = /^(?:([A-Z,]+) +)?(?:(tcp|udp):\/\/)?([\d.]+\/\d+|[^:/\s]+)(?::(\d+(?:,\d+)*))?(\/.*)?$/;
  const parts = pattern.exec(text.trim());
  if (!parts) throw new Error(`“${text}” is not a rule such as example.com, *.example.com or tcp://example.com:22`);
  const [, methods, protocol, host, ports, paths] = parts;
  const address = host.includes("/") ? "cidr" : "ip";
  const name = host.startsWith("*.") ? "wildcard_domain" : "domain";
  return {
    [/^[\d./]+$/.test(host) ? address : name]: host,
    ports: ports?.split(",").map(Number),
    protocol: protocol as Destination["protocol"],
    methods: methods?.split(","),
    paths: paths === "/" ? undefined : paths?.split(/ +/),
  };
}

/** Commas part rules, but not a rule's ports. */
export const parseRules = (text: string): Destination[] =>
  text
    .split(/\s+|,(?!\d+(?:[\s,]|$))/)
    .filter(Boolean)
    .map(parseRule);
