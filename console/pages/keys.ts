// An organization's API keys.
import { call, get } from "../api";
import { ask, guarded, tell, undoable } from "../dialogs";
import { type Child, h } from "../dom";
import { time } from "../format";
import type { ApiKey, IssuedApiKey, Org } from "../types";
import { actions, badge, button, code, copyButton, empty, heading, live, may, table, type View } from "../widgets";
import { ADMIN, intro, numberOrNull, wholeNumber } from "./parts";

const pathOf = (org: Org): string => `${ADMIN}/orgs/${org.id}/api-keys`;

function showKey({ api_key: key, secret }: IssuedApiKey): void {
  tell(
    "Copy the key now",
    h("p", {}, `Berth keeps only a hash of the key ${key.name}, so it cannot show it again.`),
    h("div", { class: "copyable" }, h("pre", { class: "secret" }, secret), copyButton(secret, "Copy", "primary")),
  );
}

function askForKey(view: View, org: Org, refresh: () => unknown): void {
  const roles: [string, string][] = [
    ["read_only", "Read-only: lists and inspects"],
    ["member", "Member: also uses sandboxes and secrets"],
    ["admin", "Admin: also manages templates, pools and keys"],
  ];
  if (may(view, "operator") && org.id === view.caller.org.id) roles.push(["operator", "Operator: manages everything"]);
  const ownEnd = view.caller.api_key.expires_at;
  ask({
    title: `New key for ${org.name}`,
    fields: {
      name: { label: "Name", help: "Who or what will use it.", attributes: { required: true } },
      role: { label: "Role", value: "member", choices: roles },
      scope: {
        label: "Scope",
        value: "/",
        help: "It reaches only what lies at or below this path, such as /team/project.",
        when: ({ role }) => role === "read_only" || role === "member",
      },
      expiry: {
        label: "Lifetime",
        api: ["expires_in"],
        help: ["Such as 12h or 30d.", ownEnd && ` It ends no later than your own key, at ${time(ownEnd)}.`],
        attributes: { placeholder: ownEnd ? "That of your key" : "No end" },
      },
      surface: {
        label: "APIs",
        api: ["allowed_surfaces"],
        width: "half",
        choices: [
          ["", "Berth's and E2B's"],
          ["native", "Only Berth's"],
          ["e2b", "Only E2B's"],
        ],
      },
      rate: {
        label: "Requests a second",
        api: ["requests_per_second"],
        width: "half",
        attributes: wholeNumber(1, "No limit"),
      },
    },
    verb: "Create",
    async submit({ name, role, scope, expiry, surface, rate }, signal) {
      const body = {
        name: name.trim(),
        role,
        scope: scope.trim() || null,
        expires_in: expiry.trim() || null,
        allowed_surfaces: surface ? [surface] : null,
        requests_per_second: numberOrNull(rate),
      };
      const issued = await undoable(
        signal,
        () => call<IssuedApiKey>("POST", pathOf(org), body),
        (made) => call("DELETE", `${pathOf(org)}/${made.api_key.id}`),
      );
      showKey(issued);
      void refresh();
    },
  });
}

const limitsOf = ({ allowed_surfaces: surfaces, requests_per_second: rate }: ApiKey): Child => [
  surfaces.length === 1 && h("small", {}, surfaces[0] === "e2b" ? "only E2B's API" : "only Berth's API"),
  rate && h("small", {}, `${rate} requests a second`),
];

/** The list, and the button that adds to it. */
export function keysOf(view: View, org: Org): [list: HTMLElement, add: HTMLElement] {
  const isOwn = (one: ApiKey): boolean => one.id === view.caller.api_key.id;
  const revoke = (one: ApiKey): HTMLElement =>
    guarded(
      "Revoke",
      one.name,
      isOwn(one)
        ? "You are signed in with this key, and will be signed out."
        : "Whatever uses it is refused from then on.",
      () => call("DELETE", `${pathOf(org)}/${one.id}`).then(list.refresh),
    );
  const render = (keys: ApiKey[]): Child =>
    keys.length === 0
      ? empty("No keys", "Nobody can use this organization until it has one.")
      : table(keys, (one) => one.id, {
          Name: (one) => [one.name, isOwn(one) && h("small", {}, "in use here")],
          Key: (one) => one.hint && code(`…${one.hint}`),
          Role: (one) => [one.role.replace("_", "-"), limitsOf(one)],
          Scope: (one) => code(one.scope),
          State: (one) => badge(one.state),
          Expires: (one) => time(one.expires_at) || "Never",
          // The first key is replaced by deleting its file.
          Actions: (one) => one.state === "active" && one.id !== "admin" && may(view, one.role) && actions(revoke(one)),
        });
  const list = live(view, () => get<ApiKey[]>(pathOf(org)), render);
  return [list.element, button("New key", () => askForKey(view, org, list.refresh), "primary")];
}

export function keysPage(view: View): Child {
  const [list, add] = keysOf(view, view.caller.org);
  return [heading("Keys", add), intro("A key signs in to the console, the command line and the API."), list];
}
