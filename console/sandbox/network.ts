// The sandbox's policy, and what its gateway has decided.
import { get } from "../api";
import { type Child, h } from "../dom";
import { ruleList } from "../network/rules";
import { showSuggestion } from "../network/suggestion";
import { egressLog } from "../pages/egress";
import { codes, section } from "../pages/parts";
import type { CredentialRule, NetworkPolicy, Sandbox } from "../types";
import { button, code, facts, live, type View } from "../widgets";
import { pathOf } from "./lifecycle";

function headerRule({ destination, supported_http_methods: methods, ...rule }: CredentialRule): Child {
  const place = `${destination.exact_host}:${destination.port ?? 443}${destination.path_prefix ?? ""}`;
  const headers = rule.credential_header_bindings.map(
    (one) => `${one.header_name} from ${one.secret ?? one.credential_reference_id ?? "a fixed value"}`,
  );
  const requests = methods?.length ? `, on ${methods.join(", ")}` : "";
  return h("li", {}, code(place), h("small", {}, headers.join(", ") + requests));
}

function describe([policy, sandbox]: [NetworkPolicy, Pick<Sandbox, "egress_profiles" | "secrets">]): Child {
  const { egress, network_credential_rules: headerRules = [] } = policy;
  const optional = {
    "With profiles": codes(sandbox.egress_profiles),
    "Not decrypted": policy.tls_interception === "off" ? "All TLS" : ruleList(policy.tls_interception_exemptions),
    "Headers added": headerRules.length > 0 && h("ul", { class: "codes" }, headerRules.map(headerRule)),
    Secrets: codes(Object.entries(sandbox.secrets).map(([variable, name]) => `${name} as $${variable}`)),
  };
  return facts({
    "By default": egress.default_action === "allow" ? "Any public address is allowed" : "Everything is denied",
    Allowed: ruleList(egress.allow),
    Denied: ruleList(egress.deny),
    ...Object.fromEntries(Object.entries(optional).filter(([, value]) => value)),
  });
}

export function networkTab(view: View, { id }: Sandbox): Child {
  const load = (): Promise<Parameters<typeof describe>[0]> =>
    Promise.all([
      get<NetworkPolicy>(`${pathOf(id)}/network-policy`),
      get<Sandbox>(pathOf(id)).then(({ egress_profiles, secrets }) => ({ egress_profiles, secrets })),
    ]);
  const policy = live(view, load, describe);
  return [
    section(
      "Policy",
      button("Suggest a policy", () => showSuggestion(view, id, policy.refresh)),
    ),
    policy.element,
    section("Egress log"),
    egressLog(view, { sandbox_id: id }),
  ];
}
