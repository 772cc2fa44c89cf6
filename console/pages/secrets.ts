// Secrets. A value goes in, and never comes out.
import { all, call, get } from "../api";
import { guarded } from "../dialogs";
import { type Child, fill, h } from "../dom";
import { duration, time } from "../format";
import type { Secret } from "../types";
import { actions, button, code, empty, facts, heading, link, live, may, table, type View } from "../widgets";
import { egressLog } from "./egress";
import { back, codes, intro, muted, section } from "./parts";
import { askForSecret, askToEdit, askToRotate, kindOf, kinds } from "./secret_forms";

const hostsOf = (secret: Secret): Child => codes(secret.hosts) || muted("Where a policy's rule sends it");

const rateOf = ({ rate_limit: limit }: Secret): string | null =>
  limit && `${limit.requests} requests in ${duration(limit.per)}`;

function controls(view: View, secret: Secret, refresh: () => unknown, revoked = refresh): Child {
  return (
    may(view, "member") && [
      button("Rotate", () => askToRotate(view, secret, refresh)),
      button("Edit", () => askToEdit(view, secret, refresh)),
      guarded("Revoke", secret.name, "Requests that need it fail from then on.", () =>
        call("DELETE", `/v1/secrets/${secret.id}`).then(revoked),
      ),
    ]
  );
}

function sourceOf({ aws, oauth2, reference }: Secret): Record<string, Child> {
  if (aws) return { Services: aws.services.join(", "), Regions: aws.regions.join(", ") };
  if (reference) return { Path: code(reference.path), Field: reference.field };
  if (!oauth2) return {};
  return {
    "Token URL": code(oauth2.token_url),
    "Client ID": code(oauth2.client_id),
    "OAuth scopes": oauth2.scopes?.join(" "),
    Audience: oauth2.audience,
    Resource: oauth2.resource,
  };
}

function secretPage(view: View, id: string): Child {
  const uses = h("div");
  const render = (secret: Secret): Child => {
    if (!uses.hasChildNodes()) fill(uses, section("Uses of this name"), egressLog(view, { secret: secret.name }));
    return [
      heading(
        secret.name,
        controls(view, secret, details.refresh, () => (location.hash = "#/secrets")),
      ),
      facts({
        Kind: kinds[kindOf(secret)],
        ...sourceOf(secret),
        Hosts: hostsOf(secret),
        Headers: codes(secret.headers) || "The usual authentication headers",
        "Query parameters": codes(secret.query_parameters),
        "Rate limit": rateOf(secret),
        Scope: code(secret.scope),
        Version: `${secret.version}, changed ${time(secret.updated_at)}`,
      }),
    ];
  };
  const details = live(view, () => get<Secret>(`/v1/secrets/${id}`), render);
  return [back("secrets", "Secrets"), details.element, uses];
}

export function secretsPage(view: View, [id]: string[]): Child {
  if (id) return secretPage(view, id);
  const render = (secrets: Secret[]): Child =>
    secrets.length === 0
      ? empty("No secrets", "Store one here, and give it to a sandbox with ", code("--secret NAME"), ".")
      : table(secrets, (one) => one.id, {
          Name: (one) => [link(`secrets/${one.id}`, one.name), h("small", {}, kinds[kindOf(one)])],
          Hosts: (one) => [hostsOf(one), one.rate_limit && h("small", {}, `at most ${rateOf(one) ?? ""}`)],
          Scope: (one) => code(one.scope),
          Changed: (one) => [time(one.updated_at), h("small", {}, `version ${one.version}`)],
          ...(may(view, "member") && { Actions: (one: Secret) => actions(controls(view, one, list.refresh)) }),
        });
  const list = live(view, () => all<Secret>("/v1/secrets"), render);
  return [
    heading("Secrets", may(view, "member") && button("New secret", () => askForSecret(view, list.refresh), "primary")),
    intro("A secret lets a sandbox use a credential that it never sees."),
    list.element,
  ];
}
