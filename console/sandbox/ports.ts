// A sandbox's ports: which of them a program listens on, who may reach each, and a preview in a new tab.
import { call, get, onSignOut, send } from "../api";
import { ask, confirm } from "../dialogs";
import { type Child, h } from "../dom";
import type { Exposures, Preview, Sandbox } from "../types";
import { actions, badge, button, code, copyButton, empty, live, may, table, type View } from "../widgets";
import { pathOf } from "./lifecycle";

interface Port {
  number: number;
  listening: boolean;
  access: "private" | "public" | "closed";
  /** Set while it is public. */
  host?: string;
}

/** The sessions of this tab's previews, as paths. */
const previewsItem = "berth-previews";
const previews = (): string[] => JSON.parse(sessionStorage.getItem(previewsItem) ?? "[]") as string[];

onSignOut(() => Promise.allSettled(previews().map((path) => send("DELETE", path))));

const originOf = (host: string): string => `${location.protocol}//${host}${location.port && `:${location.port}`}`;

const targetOf = (typed: string): string =>
  typed
    .trim()
    .replace(/^\/*/, "/")
    .replace(/[^!-~]+/gu, encodeURIComponent);

/** From the kernel's tables, which every template has. Their rows for listening sockets come first. */
async function listeningPorts(path: string): Promise<number[]> {
  const read = async (name: string): Promise<string> =>
    (await send("POST", `${path}/files:read`, { path: `/proc/net/${name}`, length: 1 << 16 })).text();
  const text = (await Promise.all(["tcp", "tcp6"].map(read))).join("\n");
  return Array.from(text.matchAll(/^ *\d+: [0-9A-F]+:([0-9A-F]{4}) \S+ 0A /gm), (row) => parseInt(row[1], 16));
}

async function openPreview(path: string, port: number | string, page = "/", signal?: AbortSignal): Promise<void> {
  // A browser allows a new tab only straight after the click.
  const tab = open("about:blank");
  if (!tab) throw new Error("the browser blocked the new tab, so allow pop-ups for the console");
  tab.opener = null;
  try {
    const preview = await call<Preview>("POST", `${path}/ports/${port}/previews`, { path: page }, { signal });
    sessionStorage.setItem(previewsItem, JSON.stringify([...previews(), `${path}/sessions/${preview.session_id}`]));
    tab.location.replace(originOf(preview.host) + preview.target);
  } catch (error) {
    tab.close();
    throw error;
  }
}

export function portsTab(view: View, sandbox: Sandbox): Child {
  const path = pathOf(sandbox.id);
  const isMember = may(view, "member");
  // Looking inside counts as a use of the sandbox, so it is not repeated with the rest.
  let listeners: number[] | undefined;

  async function load(): Promise<{ ports: Port[]; usual: Port["access"]; canLook: boolean }> {
    const [{ state }, { exposures, defaults }] = await Promise.all([
      get<Sandbox>(path),
      get<Exposures>(`${path}/ports`),
    ]);
    // Looking inside would wake it.
    const canLook = isMember && state === "running";
    listeners = canLook ? (listeners ?? (await listeningPorts(path))) : undefined;
    const listening = listeners ?? [];
    const numbers = [...new Set([...listening, ...exposures.map((one) => one.port)])].sort((a, b) => a - b);
    const portOf = (number: number): Port => {
      const set = exposures.find((one) => one.port === number);
      const byDefault = defaults?.find((one) => one.port === String(number) || (one.port === "*" && number !== 49999));
      const isPublic = set ? set.visibility === "public" : byDefault !== undefined;
      const access = set?.desired_state === "closed" ? "closed" : isPublic ? "public" : "private";
      const host = set ? set.host : byDefault?.host?.replace(/^PORT/, String(number));
      return { number, listening: listening.includes(number), access, host: access === "public" ? host : undefined };
    };
    return {
      ports: numbers.map(portOf),
      usual: defaults?.some((one) => one.port === "*") ? "public" : "private",
      canLook,
    };
  }

  async function change({ number }: Port, access: Port["access"]): Promise<void> {
    const warning = "Anyone who knows its address will reach the program on it, with no key.";
    if (access === "public" && !(await confirm(`Make port ${number} public?`, warning, "Make public"))) return;
    const body = access === "closed" ? {} : { visibility: access };
    await call("POST", `${path}/ports/${number}/${access === "closed" ? "close" : "open"}`, body);
    await list.refresh();
  }

  const buttonsFor = (port: Port): Child =>
    actions(
      port.access !== "closed" && button("Preview", () => openPreview(path, port.number), "primary"),
      port.host && copyButton(`${originOf(port.host)}/`, "Copy address"),
      port.access === "private"
        ? button("Make public", () => change(port, "public"))
        : button(port.access === "closed" ? "Open" : "Make private", () => change(port, "private")),
      port.access !== "closed" && button("Close", () => change(port, "closed")),
    );

  const list = live(view, load, ({ ports, usual, canLook }) => [
    ports.length === 0
      ? canLook
        ? empty(
            "No program listens on a port",
            "Start one, such as ",
            code("python3 -m http.server"),
            ", and press Refresh.",
          )
        : empty("No port has been opened or closed", isMember && "Those in use show while the sandbox runs.")
      : table(ports, (port) => String(port.number), {
          Port: (port) => code(String(port.number)),
          ...(canLook && { Status: (port: Port) => (port.listening ? "Listening" : "Nothing listens") }),
          Access: (port) => badge(port.access),
          ...(isMember && { Actions: buttonsFor }),
        }),
    h("p", { class: "muted" }, `Every other port is ${usual}. A preview lets only this browser into a private port.`),
  ]);

  const askForPort = (): void =>
    ask({
      title: "Preview a page",
      fields: {
        port: { label: "Port", attributes: { type: "number", min: 1, max: 65535, required: true } },
        path: { label: "Path", value: "/" },
      },
      verb: "Preview",
      submit: (values, signal) => openPreview(path, Number(values.port), targetOf(values.path), signal),
    });
  const lookAgain = (): Promise<void> => {
    listeners = undefined;
    return list.refresh();
  };
  return [list.element, isMember && actions(button("Refresh", lookAgain), button("Preview a page…", askForPort))];
}
