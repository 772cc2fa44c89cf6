// What the gateways have decided.
import { get } from "../api";
import { type Child, h } from "../dom";
import { Filters } from "../filters";
import { short, time } from "../format";
import { askToAllow } from "../network/allow";
import type { AuditRecord, Page } from "../types";
import { actions, badge, button, code, empty, heading, link, live, may, table, type View } from "../widgets";
import { intro } from "./parts";

const verdicts: Record<string, string> = {
  egress_allowed: "allowed",
  egress_denied: "denied",
  secret_injected: "injected",
  secret_rate_limited: "limited",
};

/** A pasted URL, or a host with its port, stands for its host. */
const hostIn = (text: string): string => text.replace(/^\w+:\/\//, "").replace(/(:\d+)?(\/.*)?$/, "");

function sandboxCell({ sandbox_id: id, sandbox_name: name, sandbox_exists: exists }: AuditRecord): Child {
  if (!id) return null;
  if (!exists) return [name ?? short(id), h("small", {}, name ? `${short(id)}, deleted` : "deleted, or a build")];
  return [link(`sandboxes/${id}/network`, name ?? short(id)), name && h("small", {}, short(id))];
}

function causeOf({ secret, rule }: AuditRecord): Child {
  if (secret) return `The secret ${secret}`;
  return rule?.startsWith("default_action") ? "The policy's default" : rule && code(rule);
}

/** `only` narrows the log for good, to one sandbox or to the uses of one secret. */
export function egressLog(view: View, only: { sandbox_id?: string; secret?: string } = {}): Child {
  const filters = new Filters(view, () => log.refresh());
  const kinds = Object.keys(verdicts).filter((kind) => !only.secret || kind.startsWith("secret"));
  const load = async (): Promise<[Page<AuditRecord>, string, boolean]> => {
    const [host, sandbox, decision, cursor] = ["host", "sandbox", "decision", "cursor"].map((one) => filters.get(one));
    const kind = decision ? (kinds.find((one) => verdicts[one] === decision) ?? decision) : kinds.join();
    const wanted = { ...only, kind, host: hostIn(host), sandbox, cursor, limit: "50" };
    const query = new URLSearchParams(Object.entries(wanted).filter(([, value]) => value));
    return [await get<Page<AuditRecord>>(`/v1/audit?${query.toString()}`), cursor, Boolean(host + sandbox + decision)];
  };
  const mayAllow = (one: AuditRecord): boolean =>
    one.kind === "egress_denied" &&
    one.sandbox_exists === true &&
    /^[\w.-]+$/.test(one.host ?? "") &&
    may(view, "admin");
  const records = (data: AuditRecord[]): Child =>
    table(data, (one) => String(one.sequence), {
      Time: (one) => time(one.time),
      Decision: (one) => [badge(verdicts[one.kind] ?? one.kind), one.count > 1 && ` ×${one.count}`],
      ...(!only.sandbox_id && { Sandbox: sandboxCell }),
      Destination: (one) => [
        code(`${one.host ?? ""}${one.port && one.protocol !== "dns" ? `:${one.port}` : ""}`),
        h("small", {}, [one.protocol, one.method, one.path].filter(Boolean).join(" ")),
      ],
      Why: (one) => [causeOf(one), one.reason && h("small", {}, one.reason)],
      ...(data.some(mayAllow) && {
        Actions: (one: AuditRecord) => mayAllow(one) && actions(button("Allow…", () => askToAllow(one))),
      }),
    });
  const nothing = (filtered: boolean): Child => {
    if (filtered) return empty("No record matches", "The search covers the whole log, as far back as it is kept.");
    return only.secret
      ? empty("Not used yet", "Each request that gets this secret appears here.")
      : empty("Nothing here yet", "Each lookup, connection and request of a sandbox appears as its gateway judges it.");
  };
  const render = ([{ data, next_cursor: next }, , filtered]: Awaited<ReturnType<typeof load>>): Child => [
    data.length === 0 ? nothing(filtered) : records(data),
    filters.pager(next),
  ];
  const log = live(view, load, render);
  const decisions = kinds.map((kind): [string, string] => [verdicts[kind], `Only ${verdicts[kind]}`]);
  const bar = [
    filters.search("host", "Host", "Search by host"),
    !only.sandbox_id && filters.search("sandbox", "Sandbox", "Search by sandbox: its name or id"),
    filters.select("decision", "Decision", [["", "Any decision"], ...decisions]),
  ];
  return [h("div", { class: "actions bar" }, bar), log.element];
}

export const egressPage = (view: View): Child => [
  heading("Egress log"),
  intro("What sandboxes have tried to reach, and what their gateways decided."),
  egressLog(view),
];
