// The sandbox's policy, and what its gateway has decided.
import { get } from "../api";
import { type Child, h } from "../dom";
import { rule } from "../format";
import { egressLog } from "../pages/egress";
import type { Destination, NetworkPolicy, Sandbox } from "../types";
import { code, facts, live, type View } from "../widgets";
import { pathOf } from "./lifecycle";

export function networkTab(view: View, { id }: Sandbox): Child {
  const rules = (list: Destination[] = []): Child => list.length > 0 && code(list.map(rule).join(", "));
  const render = ({ egress }: NetworkPolicy): Child =>
    facts({ "By default": egress.default_action, Allowed: rules(egress.allow), Denied: rules(egress.deny) });
  const policy = live(view, () => get<NetworkPolicy>(`${pathOf(id)}/network-policy`), render);
  return [policy.element, h("h2", {}, "Egress log"), egressLog(view, id)];
}
