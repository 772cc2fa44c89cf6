// The organization's API keys.
import { call, get } from "../api";
import { ask, guarded, tell } from "../dialogs";
import { type Child, h } from "../dom";
import { time } from "../format";
import type { ApiKey } from "../types";
import { actions, badge, button, code, heading, live, may, table, type View } from "../widgets";

export function keysPage(view: View): Child {
  const path = `/admin/api/v1/orgs/${view.caller.org.id}/api-keys`;
  const create = (): void =>
    ask({
      title: "New key",
      fields: {
        name: { label: "Name", attributes: { required: true } },
        role: {
          label: "Role",
          value: "member",
          choices: ["read_only", "member", "admin", ...(may(view, "operator") ? ["operator"] : [])],
        },
        scope: {
          label: "Scope",
          value: "/",
          help: "It reaches only what lies at or below this, such as /team/project.",
        },
        expiry: { label: "Expires after", attributes: { placeholder: "Never" }, help: "Such as 12h or 30d." },
      },
      verb: "Create",
      async submit({ name, role, scope, expiry }) {
        const body = { name, role, scope: scope.trim() || null, expires_in: expiry.trim() || null };
        const { secret } = await call<{ secret: string }>("POST", path, body);
        await list.refresh();
        tell(
          "Copy the key now",
          h("p", {}, "It is not shown again."),
          h("pre", { class: "secret", tabindex: 0 }, secret),
        );
      },
    });
  const revoke = (one: ApiKey): Promise<void> => call("DELETE", `${path}/${one.id}`).then(list.refresh);
  const render = (keys: ApiKey[]): Child =>
    table(keys, (one) => one.id, {
      Name: (one) => [one.name, one.id === view.caller.api_key.id && h("small", {}, "in use here")],
      Key: (one) => one.hint && code(`…${one.hint}`),
      Role: (one) => one.role,
      Scope: (one) => one.scope,
      State: (one) => badge(one.state),
      Expires: (one) => time(one.expires_at) || "Never",
      // The first key is replaced by deleting its file.
      Actions: (one) =>
        one.state === "active" &&
        one.id !== "admin" &&
        actions(guarded("Revoke", one.name, "Whatever uses it is refused from then on.", () => revoke(one))),
    });
  const list = live(view, () => get<ApiKey[]>(path), render);
  return [heading("Keys", button("New key", create, "primary")), list.element];
}
