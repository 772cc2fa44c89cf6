// The narrowest policy that covers what a sandbox has done or tried.
import { get } from "../api";
import { ask, tell } from "../dialogs";
import { h } from "../dom";
import { sentence } from "../format";
import { pathOf } from "../sandbox/lifecycle";
import type { PolicySuggestion } from "../types";
import { copyButton, empty, may, toast, type View } from "../widgets";
import { changePolicy } from "./allow";
import { ruleList } from "./rules";

export async function showSuggestion(view: View, id: string, refresh: () => unknown): Promise<void> {
  const title = "Suggested policy";
  const { policy, notes } = await get<PolicySuggestion>(`${pathOf(id)}/network-policy/suggestion`);
  view.signal.throwIfAborted();
  const remarks = notes.map((note) => h("small", { class: "remark" }, sentence(note)));
  if (!policy.egress.allow?.length) {
    return tell(
      title,
      empty("Nothing to allow", "The log has no traffic of this sandbox that a rule could cover."),
      remarks,
    );
  }
  const text = [
    "It allows what the sandbox has done, and also what it was denied. Read it before you use it.",
    h("div", { class: "suggestion" }, ruleList(policy.egress.allow)),
    remarks,
    copyButton(JSON.stringify(policy, null, 2), "Copy as JSON"),
  ];
  if (!may(view, "admin")) return tell(title, text);
  ask({
    title,
    text: [
      text,
      h(
        "small",
        { class: "remark" },
        "These replace its own allows. Its denies and profiles stay, and all else is denied.",
      ),
    ],
    fields: {},
    verb: "Use these rules",
    irreversible: true,
    async submit() {
      await changePolicy(id, ({ egress }) =>
        Object.assign(egress, { default_action: "deny", allow: policy.egress.allow }),
      );
      toast("The suggested rules have replaced the sandbox's own allows.");
      await refresh();
    },
  });
}
