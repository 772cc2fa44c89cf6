// The form for a new sandbox, from a template or from a snapshot.
import { all, allVolumes, call, completion, get, isNotFound } from "../api";
import { ask, type Field, FieldError, parsed, undoable } from "../dialogs";
import type { Child } from "../dom";
import { mebibytes, parseRules, short, size, words } from "../format";
import { pairRows, recordOf, Rows } from "../rows";
import type { Accepted, CreateSandbox, EgressProfile, Secret, Snapshot, Template, Volume, VolumeMount } from "../types";
import { may, type View } from "../widgets";
import { admit, patienceField, waiting } from "./admission";
import { pathOf } from "./lifecycle";

type Values = Record<string, string>;

const isUnbuilt = (template: Template): boolean => template.variants.length === 0 && template.name !== "base";

async function buildProgress(name: string): Promise<Child> {
  const template = await get<Template>(`/v1/templates/${name}`).catch((error: unknown) => {
    if (!isNotFound(error)) throw error;
  });
  if (template && !isUnbuilt(template)) return null;
  return waiting(`Building ${name} for its first use, which takes minutes`, template?.build_progress);
}

function templateField(templates: Template[]): Field {
  const choices = templates
    .filter((one) => one.built_in || !isUnbuilt(one))
    .map((one): [string, string] => [one.name, isUnbuilt(one) ? `${one.name} (built on first use)` : one.name]);
  return { label: "Template", choices, value: "base", about: /^there is no template/, width: "half" };
}

function sizeFields(snapshot?: Snapshot): Record<string, Field> {
  const number = { type: "number", min: 1, placeholder: "Default" };
  const when = (values: Values): boolean => !snapshot || usesOnlyDisk(snapshot, values);
  const common = { attributes: number, width: snapshot ? "half" : "third", when } as const;
  return {
    vcpu: { label: "vCPUs", ...common },
    memory: { label: "Memory, in MiB", api: ["memory_mib"], ...common },
    disk: { label: "Disk, in MiB", api: ["disk_mib"], ...common, when: () => !snapshot },
  };
}

const usesOnlyDisk = (snapshot: Snapshot, values: Values): boolean =>
  snapshot.snapshot_type === "disk" || Boolean(snapshot.has_volumes) || Boolean(values.diskOnly);

const idleFields: Record<string, Field> = {
  idle: {
    label: "When it is idle",
    section: "Idle policy and waiting",
    choices: [
      ["", "Follow the template's policy"],
      ["suspend", "Suspend it"],
      ["delete", "Delete it"],
      ["never", "Leave it running"],
    ],
  },
  idleTimeout: {
    label: "Idle time",
    section: "Idle policy and waiting",
    value: "1h",
    help: "Such as 30m, 12h or 7d.",
    api: ["idle_timeout"],
    when: ({ idle }) => idle === "suspend" || idle === "delete",
    attributes: { required: true },
  },
  patience: { ...patienceField, section: "Idle policy and waiting" },
};

function idlePolicy({ idle, idleTimeout }: Values): CreateSandbox {
  if (idle === "suspend" || idle === "delete") return { idle_action: idle, idle_timeout: idleTimeout.trim() };
  return idle === "never" ? { auto_lifecycle: {} } : {};
}

const secretRows = (secrets: Secret[]): Rows =>
  new Rows("secret", [
    { label: "Secret", choices: [...new Set(secrets.map((one) => one.name))] },
    { label: "Variable", attributes: { placeholder: "Variable, if not its name" } },
  ]);

const mountRows = (volumes: Volume[]): Rows =>
  new Rows("volume", [
    {
      label: "Volume",
      choices: volumes.map((one) => [one.id, `${one.name} (${one.writer ? "in use" : mebibytes(one.size_mib)})`]),
    },
    { label: "Path", attributes: { placeholder: "Path, such as /data" } },
    {
      label: "Access",
      choices: [
        ["read_write", "Read and write"],
        ["read_only", "Read only"],
      ],
    },
  ]);

function mountOf([id, path, permissions]: string[]): VolumeMount {
  if (!path.trim()) throw new FieldError("volumes", "each volume needs a path");
  return { volume_id: id, mount: path.trim(), permissions: permissions as VolumeMount["permissions"] };
}

function basics(values: Values): CreateSandbox {
  const amount = (text: string): number | undefined => (text ? Number(text) : undefined);
  const allow = parsed("allow", () => parseRules(values.allow));
  return {
    name: values.name.trim() || undefined,
    resources: { vcpu: amount(values.vcpu), memory_mib: amount(values.memory), disk_mib: amount(values.disk) },
    network_policy: allow.length > 0 ? { egress: { default_action: "deny", allow } } : undefined,
    egress_profiles: values.profiles.trim() ? words(values.profiles) : undefined,
    ...idlePolicy(values),
  };
}

const discard = ({ sandbox_id: id }: Accepted): Promise<unknown> => call("DELETE", pathOf(id));

/** A create that fails leaves a record with no disk, and each new try from the form would leave another. */
async function started(accepted: Accepted, signal: AbortSignal): Promise<void> {
  try {
    await completion(accepted, { signal });
  } catch (error) {
    if (!signal.aborted) await discard(accepted).catch(() => undefined);
    throw error;
  }
}

function describe(snapshot: Snapshot): string {
  const start = usesOnlyDisk(snapshot, {}) ? "boots from the snapshot's disk" : "goes on with the snapshot's processes";
  return `It ${start}, and has its size: ${size(snapshot.resources)}.`;
}

export async function askForSandbox(view: View, snapshot?: Snapshot): Promise<void> {
  const [templates, secrets, volumes, profiles] = await Promise.all([
    snapshot ? [] : all<Template>("/v1/templates?include_unbuilt=true", view),
    all<Secret>("/v1/secrets", view),
    allVolumes(view),
    may(view, "admin") ? get<EgressProfile[]>("/admin/api/v1/egress-profiles", view).catch(() => []) : [],
  ]);
  view.signal.throwIfAborted();
  const rows = {
    secrets: secretRows(secrets),
    volumes: mountRows(volumes),
    env: pairRows("variable", "Variable"),
    metadata: pairRows("key", "Key"),
  };
  const fields: Record<string, Field> = {
    name: { label: "Name", width: snapshot ? undefined : "half", attributes: { placeholder: "Optional" } },
    ...(snapshot ? {} : { template: templateField(templates) }),
    diskOnly: {
      label: "Use only its disk",
      checkbox: true,
      help: "The sandbox boots afresh, and can have another size and volumes.",
      when: () => snapshot !== undefined && !usesOnlyDisk(snapshot, {}),
    },
    ...sizeFields(snapshot),
    allow: {
      label: "Hosts that it may reach",
      help: `Such as example.com or *.example.com. Empty: ${snapshot ? "what both its source and its template allow" : "the template's policy, which for base allows nothing"}.`,
    },
    secrets: {
      label: "Secrets",
      section: "Secrets and profiles",
      about: /\bsecret\b/,
      editor: secrets.length > 0 ? rows.secrets.element : "None is stored yet.",
      help: "The variable holds a placeholder. The gateway puts the value in on the way out.",
    },
    profiles: {
      label: "Egress profiles",
      section: "Secrets and profiles",
      api: ["egress_profiles"],
      about: /egress profile/,
      help: `Their names, with spaces between.${profiles.length > 0 ? ` Available: ${profiles.map((one) => one.name).join(", ")}.` : ""}`,
    },
    volumes: {
      label: "Volumes to attach",
      section: "Volumes",
      api: ["volume_mounts"],
      about: /\bvolumes?\b/,
      editor: volumes.length > 0 ? rows.volumes.element : "None has been made yet.",
      help: "A volume has one writer, or any number of readers.",
      when: (values) => !snapshot || usesOnlyDisk(snapshot, values),
    },
    env: {
      label: "Variables",
      section: "Variables and metadata",
      editor: rows.env.element,
      help: "Every command gets them.",
    },
    metadata: {
      label: "Metadata",
      section: "Variables and metadata",
      editor: rows.metadata.element,
      help: "You can search by it.",
    },
    ...idleFields,
  };
  ask({
    title: snapshot ? `New sandbox from ${snapshot.label ?? short(snapshot.id)}` : "New sandbox",
    text: snapshot && describe(snapshot),
    fields,
    verb: "Create",
    async submit(values, signal, report) {
      const keepsMemory = snapshot && !usesOnlyDisk(snapshot, values);
      const body: CreateSandbox = {
        ...basics(values),
        ...(snapshot ? { snapshot: snapshot.id, restore_memory: keepsMemory } : { template: values.template }),
        secrets: recordOf(
          "secrets",
          rows.secrets.values.map(([secret, variable]) => [variable.trim() || secret, secret]),
        ),
        volume_mounts: keepsMemory ? [] : rows.volumes.values.map(mountOf),
        env: recordOf("env", rows.env.values),
        metadata: recordOf("metadata", rows.metadata.values),
      };
      const unbuilt = templates.some((one) => one.name === values.template && isUnbuilt(one));
      const building = unbuilt ? () => buildProgress(values.template) : undefined;
      const made = await undoable(
        signal,
        () => admit<Accepted>("/v1/sandboxes", body, { signal, report, patience: values.patience, building }),
        discard,
        (accepted) => (report(waiting("Starting")), started(accepted, signal)),
      );
      location.hash = `#/sandboxes/${made.sandbox_id}`;
    },
  });
}
