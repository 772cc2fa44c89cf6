// The way from a denial to a rule that allows it.
import { call, perform, send } from "../api";
import { ask, parsed, tell } from "../dialogs";
import { h } from "../dom";
import { parseRule, rule, sentence, short } from "../format";
import { pathOf } from "../sandbox/lifecycle";
import type { AuditRecord, NetworkPolicy, Obstacle, PolicyDecision } from "../types";
import { code, messageOf, toast } from "../widgets";

/** Changes the sandbox's own policy, so that its profiles' rules are not copied into it. */
export async function changePolicy(id: string, change: (policy: NetworkPolicy) => void): Promise<void> {
  const current = await send("GET", `${pathOf(id)}/network-policy?own=true`);
  const policy = (await current.json()) as NetworkPolicy;
  change(policy);
  const headers = { "If-Match": current.headers.get("ETag") ?? "" };
  await perform("PATCH", pathOf(id), { network_policy: { mode: "set", policy } }, { headers });
}

/** The narrowest rule for what was tried. */
function ruleFor({ host, port, protocol, method, path, reason }: AuditRecord): string {
  const name = host ?? "";
  if (!port || protocol === "dns") return name;
  // Its host has rules by request, which a rule for all of it would undo.
  if (method && reason?.includes(`${method} ${name}/`)) return `${method} ${name}:${port}${path ?? ""}`;
  return protocol === "tcp" || protocol === "udp" ? `${protocol}://${name}:${port}` : `${name}:${port}`;
}

/** The server's check resolves no name, so only the record can tell of a refusal for the address behind one. */
function refusalOfAddress({ rule: by, reason }: AuditRecord): Obstacle[] {
  const isAboutAddress = /^(\d+\.){3}\d+\b|an address of|the address of|resolves only to/.test(reason ?? "");
  return by && reason && isAboutAddress ? [{ rule: by, reason }] : [];
}

function warn(text: string, obstacles: Obstacle[]): void {
  const items = obstacles.map((one) =>
    h("li", {}, one.rule === "platform" ? "The platform" : code(one.rule), h("small", {}, sentence(one.reason))),
  );
  tell(
    "The rule is added, but traffic is still blocked",
    h("p", {}, "These come before the rule ", code(text), ":"),
    h("ul", { class: "notice obstacles", role: "alert" }, items),
  );
}

async function reportOutcome(record: AuditRecord, text: string, sandbox: string): Promise<void> {
  try {
    const question = { sandbox_id: record.sandbox_id, rule: text };
    const { obstacles = [] } = await call<PolicyDecision>("POST", "/v1/network-policy:check", question);
    const found = obstacles.length > 0 ? obstacles : refusalOfAddress(record);
    if (found.length > 0) warn(text, found);
    else toast(`${text} is now allowed for ${sandbox}.`);
  } catch (error) {
    toast(`The rule is added, but whether another blocks it is unknown. ${messageOf(error)}`, true);
  }
}

export function askToAllow(record: AuditRecord): void {
  const id = record.sandbox_id ?? "";
  const sandbox = record.sandbox_name ?? short(id);
  ask({
    title: "Allow this destination?",
    text: `The sandbox ${sandbox} chose this name. Once it is allowed, the sandbox can send anything there.`,
    fields: {
      rule: {
        label: "Rule",
        value: ruleFor(record),
        api: ["domain", "wildcard_domain", "ip", "cidr", "ports", "methods", "paths", "protocol"],
        about: /egress\.allow/,
        help: "Such as example.com, *.example.com or GET example.com/docs.",
        attributes: { required: true },
      },
    },
    verb: "Add the rule",
    irreversible: true,
    async submit(values) {
      const added = parsed("rule", () => parseRule(values.rule));
      await changePolicy(id, ({ egress }) => {
        if (!egress.allow?.some((one) => rule(one) === rule(added))) (egress.allow ??= []).push(added);
      });
      await reportOutcome(record, rule(added), sandbox);
    },
  });
}
