// Organizations, with their quotas and keys. An operator manages all of them, and an admin sees their own.
import { call, get } from "../api";
import { ask, type Field, guarded, undoable } from "../dialogs";
import { type Child, fill, h } from "../dom";
import { mebibytes, time, words } from "../format";
import type { Org, OrgRequest, Quota } from "../types";
import { button, code, facts, heading, link, live, may, table, type View } from "../widgets";
import { keysOf } from "./keys";
import { ADMIN, back, codes, conflictIn, gauge, intro, numberOrNull, section, wholeNumber } from "./parts";

const PATH = `${ADMIN}/orgs`;

function usage(org: Org, name: keyof Quota): Child {
  const show = name.endsWith("_mib") ? mebibytes : String;
  const [used, limit] = [org.usage[name] ?? 0, org.quota[name] ?? null];
  if (limit === null) return [show(used), h("small", {}, "no limit")];
  return [`${show(used)} of ${show(limit)}`, h("small", {}, gauge(limit, used), used > limit && "over its quota")];
}

const quotas: Record<string, (org: Org) => Child> = {
  Sandboxes: (org) => usage(org, "sandboxes"),
  vCPUs: (org) => usage(org, "vcpu"),
  Memory: (org) => usage(org, "memory_mib"),
  Storage: (org) => usage(org, "storage_mib"),
};

function limitFields(org?: Org) {
  const limit = (label: string, api: string, value?: number | null, least = 0): Field => ({
    label,
    value: String(value ?? ""),
    api: [api],
    width: "half",
    attributes: wholeNumber(least, "No limit"),
  });
  return {
    sandboxes: limit("Sandboxes", "sandboxes", org?.quota.sandboxes),
    vcpu: limit("vCPUs", "vcpu", org?.quota.vcpu),
    memory: limit("Memory, in MiB", "memory_mib", org?.quota.memory_mib),
    storage: limit("Storage, in MiB", "storage_mib", org?.quota.storage_mib),
    rate: limit("Requests a second", "requests_per_second", org?.requests_per_second, 1),
    registries: {
      label: "Registries",
      value: org?.registries.join(" ") ?? "docker.io",
      help: "Where its builds may fetch images, with spaces between. * stands for any.",
    },
    paths: {
      label: "Paths in secret stores",
      lines: 2,
      value: org?.secret_paths.join("\n"),
      api: ["secret_paths"],
      help: "What its secrets may refer to, one to a line, such as vault:secret/data/agents.",
    },
  };
}

const limitsOf = (given: Record<keyof ReturnType<typeof limitFields>, string>): OrgRequest => ({
  quota: {
    sandboxes: numberOrNull(given.sandboxes),
    vcpu: numberOrNull(given.vcpu),
    memory_mib: numberOrNull(given.memory),
    storage_mib: numberOrNull(given.storage),
  },
  requests_per_second: numberOrNull(given.rate),
  registries: words(given.registries),
  secret_paths: given.paths
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean),
});

function askForOrg(): void {
  ask({
    title: "New organization",
    fields: { name: { label: "Name", attributes: { required: true } }, ...limitFields() },
    verb: "Create",
    async submit(given, signal) {
      const made = await undoable(
        signal,
        () => call<Org>("POST", PATH, { name: given.name.trim(), ...limitsOf(given) }).catch(conflictIn("name")),
        ({ id }) => call("DELETE", `${PATH}/${id}`),
      );
      location.hash = `#/organizations/${made.id}`;
    },
  });
}

function askForLimits(org: Org, refresh: () => unknown): void {
  ask({
    title: `Limits of ${org.name}`,
    text: "A lower quota stops nothing that is running.",
    fields: limitFields(org),
    verb: "Save",
    irreversible: true,
    submit: (given) => call("PATCH", `${PATH}/${org.id}`, limitsOf(given)).then(refresh),
  });
}

function organizationPage(view: View, id: string): Child {
  const remove = async (): Promise<void> => {
    await call("DELETE", `${PATH}/${id}`);
    location.hash = "#/organizations";
  };
  const keys = h("div");
  const render = (org: Org): Child => {
    if (may(view, "operator") && !keys.hasChildNodes()) {
      const [list, add] = keysOf(view, org);
      fill(keys, section("Keys", add), list);
    }
    const advice = "Its keys go with it. It has to be empty first: delete what it has with one of its own keys.";
    return [
      heading(
        org.name,
        may(view, "operator") && [
          button("Edit limits", () => askForLimits(org, details.refresh)),
          org.id !== view.caller.org.id && guarded("Delete", org.name, advice, remove),
        ],
      ),
      !may(view, "operator") &&
        intro("What your organization uses, beside its quotas. Only an operator can change them."),
      h(
        "div",
        { class: "tiles" },
        Object.entries(quotas).map(([title, show]) => h("div", {}, h("h2", {}, title), show(org))),
      ),
      facts({
        "Requests a second": org.requests_per_second ?? "No limit",
        Registries: codes(org.registries),
        "Secret stores": codes(org.secret_paths),
        Id: code(org.id),
        Created: time(org.created_at),
      }),
    ];
  };
  const details = live(view, () => get<Org>(`${PATH}/${id}`), render);
  return [may(view, "operator") && back("organizations", "Organizations"), details.element, keys];
}

export function organizationsPage(view: View, [id]: string[]): Child {
  if (id || !may(view, "operator")) return organizationPage(view, id || view.caller.org.id);
  const render = (orgs: Org[]): Child =>
    table(orgs, (one) => one.id, {
      Organization: (one) => [
        link(`organizations/${one.id}`, one.name),
        one.id === view.caller.org.id && h("small", {}, "yours"),
      ],
      ...quotas,
    });
  return [
    heading("Organizations", button("New organization", askForOrg, "primary")),
    intro("Each organization has its own keys and quotas, and sees nothing of another's."),
    live(view, () => get<Org[]>(PATH), render).element,
  ];
}
