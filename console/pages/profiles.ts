// Egress profiles: named lists of rules that sandboxes share.
import { call, get } from "../api";
import { ask, type Field, guarded, parsed, undoable } from "../dialogs";
import type { Child } from "../dom";
import { fromLines, ruleList, RULES_HELP, toLines } from "../network/rules";
import type { EgressProfile } from "../types";
import { actions, button, code, empty, heading, live, table, type View } from "../widgets";
import { ADMIN, checkedName, intro, muted } from "./parts";

type Profile = EgressProfile & { name: string };

const PATH = `${ADMIN}/egress-profiles`;

const ruleFields = (profile?: Profile): Record<"allow" | "exempt", Field> => ({
  allow: { label: "Allow rules", lines: 6, value: toLines(profile?.allow), help: RULES_HELP },
  exempt: {
    label: "Exemptions",
    lines: 2,
    value: toLines(profile?.tls_interception_exemptions),
    api: ["tls_interception_exemptions"],
    help: "Hosts whose TLS is not decrypted, for pinned or client certificates. An exemption allows nothing.",
  },
});

const rulesOf = (given: Record<"allow" | "exempt", string>, earlier?: Profile): EgressProfile => ({
  allow: parsed("allow", () => fromLines(given.allow, earlier?.allow)),
  tls_interception_exemptions: parsed("exempt", () => fromLines(given.exempt, earlier?.tls_interception_exemptions)),
});

function askForProfile(refresh: () => unknown): void {
  ask({
    title: "New egress profile",
    fields: { name: { label: "Name", attributes: { required: true } }, ...ruleFields() },
    verb: "Create",
    async submit(given, signal) {
      const path = `${PATH}/${checkedName(given.name)}`;
      await undoable(
        signal,
        () => call("PUT", `${path}?if_absent=true`, rulesOf(given)),
        () => call("DELETE", path),
      );
      await refresh();
    },
  });
}

function askToEdit(profile: Profile, refresh: () => unknown): void {
  ask({
    title: `Edit ${profile.name}`,
    text: "Running sandboxes with this profile get the change at once.",
    fields: ruleFields(profile),
    verb: "Save",
    irreversible: true,
    submit: (given) => call("PUT", `${PATH}/${profile.name}`, rulesOf(given, profile)).then(refresh),
  });
}

export function profilesPage(view: View): Child {
  const remove = (one: Profile): Promise<void> => call("DELETE", `${PATH}/${one.name}`).then(list.refresh);
  const render = (profiles: Profile[]): Child =>
    profiles.length === 0
      ? empty("No egress profiles", "Make one here, and give it to a sandbox with ", code("--profile NAME"), ".")
      : table(profiles, (one) => one.name, {
          Profile: (one) => one.name,
          Allowed: (one) => ruleList(one.allow) || muted("Nothing"),
          "Not decrypted": (one) => ruleList(one.tls_interception_exemptions) || muted("None"),
          Actions: (one) =>
            actions(
              button("Edit", () => askToEdit(one, list.refresh)),
              guarded("Delete", one.name, "Sandboxes with this profile lose what it allows at once.", () =>
                remove(one),
              ),
            ),
        });
  const list = live(view, () => get<Profile[]>(PATH), render);
  return [
    heading(
      "Egress profiles",
      button("New profile", () => askForProfile(list.refresh), "primary"),
    ),
    intro("A profile is a named list of hosts that many sandboxes may reach, besides those of their own policies."),
    list.element,
  ];
}
