// What the API says of a sandbox, its apps, its changes of state, and its console.
import { ApiError, fromBase64, get } from "../api";
import { type Child, h } from "../dom";
import { duration, mebibytes, sentence, short, size, time } from "../format";
import type { Event as Change, Page, Sandbox, Stage, Volume } from "../types";
import { badge, code, copyButton, facts, link, live, may, table, type View } from "../widgets";
import { nameOf, noteOf, pathOf, sandboxesById, stateOf } from "./lifecycle";
import { services } from "./services";

const lines = (items: Child[]): Child => items.length > 0 && items.map((item) => h("div", {}, item));

const idleOf: Record<string, string> = { access_idle: "access", command_idle: "a command", guest_activity: "activity" };

const stage = (one: Stage): string =>
  `${sentence(one.action)} after ${duration(one.at)} without ${idleOf[one.condition_set] ?? one.condition_set}`;

function idlePolicy({ auto_lifecycle: { stages = [], wake } }: Sandbox): Child {
  const wakes = wake?.on?.map((on) => `Wake on ${on === "access" ? "access" : "a command"}`) ?? [];
  return lines([...stages.filter((one) => one.action !== "none").map(stage), ...wakes]);
}

const schedule = ({ snapshot_schedule: { enabled, type, interval, keep } }: Sandbox): string =>
  enabled ? `A ${type} snapshot every ${duration(interval ?? "")}, keeping ${keep}` : "Off";

interface Details {
  sandbox: Sandbox;
  parentName?: string;
  volumeNames: string[];
}

function describe({ sandbox, parentName, volumeNames }: Details): Child {
  const { parent_id: parent, effective_resources: shape, template_digest: digest } = sandbox;
  const substituted = sandbox.conditions.find((one) => one.condition_type === "runtime_substituted");
  const mounts = (sandbox.volume_mounts ?? []).map((one, at) => [
    link(`volumes?search=${encodeURIComponent(volumeNames[at])}`, volumeNames[at]),
    " at ",
    code(one.mount),
    one.permissions === "read_only" ? ", read only" : ", read and write",
  ]);
  return facts({
    Id: [code(sandbox.id), " ", copyButton(sandbox.id)],
    Status: noteOf(sandbox) || sentence(stateOf(sandbox)),
    Template: [
      sandbox.template,
      digest && [" ", h("small", {}, `release ${digest.replace("sha256:", "").slice(0, 12)}`)],
    ],
    Size: `${size(shape)}, ${mebibytes(shape.disk_mib)} of disk`,
    Runtime: sandbox.runtime && [
      `${sandbox.runtime}, ${sandbox.accelerator ?? ""}, on the node ${sandbox.node_id ?? ""}`,
      substituted && h("div", {}, sentence(substituted.message)),
    ],
    Parent: parent && link(`sandboxes/${parent}`, parentName ?? `${short(parent)} (deleted)`),
    Scope: sandbox.scope,
    Metadata: lines(Object.entries(sandbox.metadata).map((pair) => code(pair.join("=")))),
    Secrets: lines(Object.entries(sandbox.secrets).map(([variable, name]) => [name, " as ", code(`$${variable}`)])),
    "Egress profiles": sandbox.egress_profiles?.join(", "),
    Volumes: lines(mounts),
    "Idle policy": idlePolicy(sandbox),
    "If it stays idle": sandbox.expires_action
      ? `${sentence(sandbox.expires_action)} at ${time(sandbox.expires_at)}`
      : "Nothing happens",
    "Periodic snapshots": schedule(sandbox),
    Created: time(sandbox.created_at),
  });
}

/** A sandbox's parent and volumes never change, so their names are read once. */
async function loadNames(
  view: View,
  { parent_id: id, volume_mounts: mounts = [] }: Sandbox,
): Promise<Omit<Details, "sandbox">> {
  const nameOfVolume = (volume = ""): Promise<string> =>
    get<Volume>(`/v1/volumes/${volume}`, view).then(
      (one) => one.name,
      () => volume,
    );
  const parent = id ? (await sandboxesById([id], view))[id] : undefined;
  return {
    parentName: parent && nameOf(parent),
    volumeNames: await Promise.all(mounts.map((one) => nameOfVolume(one.volume_id))),
  };
}

async function readConsole(view: View, id: string): Promise<string> {
  const { state } = await get<Sandbox>(pathOf(id), view);
  const none = "(none while it has no VM)";
  if (!["running", "paused", "failed"].includes(state)) return none;
  try {
    const tail = await get<{ data_base64: string }>(`${pathOf(id)}/console`, view);
    const text = new TextDecoder().decode(fromBase64(tail.data_base64));
    return text || "(empty: it gets the kernel's errors, and what is written to /dev/console)";
  } catch (error) {
    if (error instanceof ApiError && error.reason === "sandbox_not_running") return none;
    throw error;
  }
}

const changes = ({ data }: Page<Change>): Child =>
  data.length === 0
    ? h("p", { class: "muted" }, "None in the last day.")
    : table(data, (one) => String(one.sequence), {
        Time: (one) => time(one.time),
        State: (one) => badge(one.state),
        Note: (one) => one.message,
      });

export function detailsTab(view: View, { id }: Sandbox): Child {
  const apps = may(view, "member") ? services(view, id) : null;
  let names: Omit<Details, "sandbox"> | undefined;
  const load = async (): Promise<Details> => {
    const sandbox = await get<Sandbox>(pathOf(id), view);
    apps?.follow(stateOf(sandbox));
    return { sandbox, ...(names ??= await loadNames(view, sandbox)) };
  };
  const showConsole = (text: string): Child => h("pre", { tabindex: 0, "aria-label": "Console" }, text);
  return [
    live(view, load, describe).element,
    apps && [
      h("h2", {}, "Apps"),
      apps.element,
      h("h2", {}, "Console"),
      live(view, () => readConsole(view, id), showConsole).element,
    ],
    h("h2", {}, "Changes of state"),
    live(view, () => get<Page<Change>>(`/v1/events?limit=20&sandbox_id=${id}`, view), changes).element,
  ];
}
