// The forms that store, rotate and edit a secret.
import { call, get } from "../api";
import { ask, type Field, FieldError, undoable } from "../dialogs";
import { duration, words } from "../format";
import type { Caller, ChangeSecret, OAuthClient, Secret } from "../types";
import { code, may, type View } from "../widgets";
import { conflictIn, wholeNumber } from "./parts";

export const kinds = {
  value: "Fixed value",
  oauth2: "OAuth 2 client",
  aws: "AWS key pair",
  vault: "Reference to Vault",
  aws_secrets_manager: "Reference to AWS Secrets Manager",
};

type Kind = keyof typeof kinds;
type Values = Record<string, string>;

export const kindOf = (secret: Secret): Kind => secret.reference?.store ?? (secret.kind as Kind);

const required = { required: true };

/** A text area, since an input would turn a pasted line break into a space, and a wrong value would be stored. */
const credential = (label: string, more: Partial<Field> = {}): Field => ({ label, lines: 1, masked: true, ...more });

const awsFields = (secret?: Secret): Record<string, Field> => ({
  access_key_id: { label: "Access key ID", lines: 1, attributes: required },
  secret_access_key: credential("Secret access key", { attributes: required }),
  session_token: credential("Session token", { help: "Only for temporary keys. Berth does not renew it." }),
  services: {
    label: "Services",
    width: "half",
    value: secret?.aws?.services.join(" "),
    help: "Those that it may sign for, such as s3 bedrock. * stands for any.",
    attributes: required,
  },
  regions: {
    label: "Regions",
    width: "half",
    value: secret?.aws?.regions.join(" "),
    help: "Such as eu-west-1, or *.",
    attributes: required,
  },
});

const oauthFields = (client?: OAuthClient): Record<string, Field> => ({
  token_url: {
    label: "Token URL",
    value: client?.token_url,
    attributes: { ...required, placeholder: "https://login.example.com/token" },
  },
  client_id: { label: "Client ID", lines: 1, value: client?.client_id, attributes: required },
  client_secret: credential("Client secret"),
  refresh_token: credential("Refresh token", {
    help: client ? "Empty keeps the one that it has, if any." : "Without one, Berth uses the client credentials grant.",
  }),
  scopes: { label: "OAuth scopes", value: client?.scopes?.join(" "), help: "With spaces between." },
  audience: { label: "Audience", width: "half", value: client?.audience },
  resource: { label: "Resource", width: "half", value: client?.resource },
  authentication: {
    label: "Client authentication",
    value: client?.authentication,
    choices: [
      ["client_secret_basic", "In a Basic header"],
      ["client_secret_post", "In the request's body"],
    ],
  },
});

function pathField(label: string, store: Kind, placeholder: string, paths: string[], secret?: Secret): Field {
  const allowed = paths.filter((one) => one.startsWith(`${store}:`)).map((one) => one.slice(store.length + 1));
  const help =
    allowed.length > 0
      ? ["Your organization may read", allowed.map((one) => [" ", code(one)])]
      : "Your organization may read nothing there. An operator can add a path under Organizations.";
  return { label, value: secret?.reference?.path, api: ["path"], help, attributes: { ...required, placeholder } };
}

/** The fields of every kind. Each shows while `chosen` gives its kind. */
function contentFields(chosen: (values: Values) => string, paths: string[], secret?: Secret): Record<string, Field> {
  const groups: [Kind[], Record<string, Field>][] = [
    [["value"], { value: credential("Value", { help: "One line. It is never shown again.", attributes: required }) }],
    [["aws"], awsFields(secret)],
    [["oauth2"], oauthFields(secret?.oauth2)],
    [["vault"], { path: pathField("Path", "vault", "secret/data/agents/github", paths, secret) }],
    [
      ["aws_secrets_manager"],
      { arn: pathField("ARN", "aws_secrets_manager", "arn:aws:secretsmanager:…", paths, secret) },
    ],
    [
      ["vault", "aws_secrets_manager"],
      {
        member: {
          label: "Field",
          api: ["field"],
          value: secret?.reference?.field,
          help: "If it holds several values.",
        },
      },
    ],
  ];
  return Object.fromEntries(
    groups.flatMap(([of, fields]) =>
      Object.entries(fields).map(([name, field]) => [
        name,
        { ...field, when: (values: Values) => of.includes(chosen(values) as Kind) },
      ]),
    ),
  );
}

/** Credentials go as they were given, so that the server refuses what it could not send. */
function contentOf(kind: Kind, given: Values): ChangeSecret {
  const optional = (name: string): string | undefined => given[name].trim() || undefined;
  if (kind === "value") return { value: given.value };
  if (kind === "aws") {
    const { access_key_id, secret_access_key, session_token } = given;
    const scope = { services: words(given.services), regions: words(given.regions) };
    return { aws: { access_key_id, secret_access_key, session_token: session_token || undefined, ...scope } };
  }
  if (kind !== "oauth2")
    return { reference: { store: kind, path: (given.path || given.arn).trim(), field: optional("member") } };
  if (!given.client_secret && !given.refresh_token)
    throw new FieldError("client_secret", "Give a client secret, a refresh token or both");
  return {
    oauth2: {
      token_url: given.token_url.trim(),
      client_id: given.client_id,
      client_secret: given.client_secret || undefined,
      refresh_token: given.refresh_token || undefined,
      scopes: given.scopes.split(/\s+/).filter(Boolean),
      audience: optional("audience"),
      resource: optional("resource"),
      authentication: given.authentication as NonNullable<OAuthClient>["authentication"],
    },
  };
}

const hostsField = (secret?: Secret): Field => ({
  label: "Hosts",
  value: secret?.hosts.join(" "),
  help: "The only ones that it is sent to, with spaces between, such as api.example.com *.example.org.",
  // A secret that came through E2B's API has none.
  attributes: { required: secret?.hosts.length !== 0 },
});

const limitFields = (secret?: Secret, section?: string): Record<string, Field> => ({
  headers: {
    label: "Headers",
    value: secret?.headers?.join(" "),
    help: "The only ones that it may go in. Empty: the usual authentication headers.",
    section,
  },
  query_parameters: {
    label: "Query parameters",
    value: secret?.query_parameters?.join(" "),
    help: "Those of a URL that it may go in too. Hosts tend to log URLs.",
    section,
  },
  requests: {
    label: "Rate limit, in requests",
    value: String(secret?.rate_limit?.requests ?? ""),
    attributes: wholeNumber(1, "No limit"),
    width: "half",
    section,
  },
  per: {
    label: "Period",
    value: duration(secret?.rate_limit?.per ?? "1m"),
    help: "Such as 1m or 24h.",
    attributes: required,
    when: (values) => values.requests !== "",
    width: "half",
    section,
  },
});

const limitsOf = (given: Values): ChangeSecret => ({
  // A comma parts hosts, but not a host's ports.
  hosts: given.hosts.split(/\s+|,(?!\d+(?:[\s,]|$))/).filter(Boolean),
  headers: words(given.headers),
  query_parameters: words(given.query_parameters),
  rate_limit: given.requests ? { requests: Number(given.requests), per: given.per.trim() } : null,
});

/** They may have changed since the sign-in. */
async function storePaths(view: View): Promise<string[]> {
  const { org } = await get<Caller>("/v1/me");
  view.signal.throwIfAborted();
  return org.secret_paths;
}

export async function askForSecret(view: View, refresh: () => unknown): Promise<void> {
  const offered = Object.entries(kinds).filter(([, label]) => may(view, "admin") || !label.startsWith("Reference"));
  const section = "Scope, headers and rate limit";
  ask<string>({
    title: "New secret",
    text: "A sandbox sees only a placeholder. Its gateway puts the secret in on the way to these hosts.",
    fields: {
      name: { label: "Name", attributes: { ...required, placeholder: "API_TOKEN" } },
      kind: { label: "Kind", choices: offered },
      ...contentFields((values) => values.kind, await storePaths(view)),
      hosts: hostsField(),
      scope: {
        label: "Scope",
        value: view.caller.api_key.scope,
        help: "Sandboxes at or below this path can use it.",
        section,
      },
      ...limitFields(undefined, section),
    },
    verb: "Store",
    async submit(given, signal) {
      const identity = { name: given.name.trim(), scope: given.scope.trim() || null };
      const body = { ...identity, ...contentOf(given.kind as Kind, given), ...limitsOf(given) };
      await undoable(
        signal,
        () => call<Secret>("POST", "/v1/secrets", body).catch(conflictIn("name")),
        (made) => call("DELETE", `/v1/secrets/${made.id}`),
      );
      await refresh();
    },
  });
}

export async function askToRotate(view: View, secret: Secret, refresh: () => unknown): Promise<void> {
  ask<string>({
    title: `Rotate ${secret.name}`,
    text: "Sandboxes use what you store here from their next request. The old one is gone.",
    fields: contentFields(() => kindOf(secret), await storePaths(view), secret),
    verb: "Rotate",
    irreversible: true,
    submit: (given) => call("PUT", `/v1/secrets/${secret.id}`, contentOf(kindOf(secret), given)).then(refresh),
  });
}

export async function askToEdit(view: View, secret: Secret, refresh: () => unknown): Promise<void> {
  ask<string>({
    title: `Edit ${secret.name}`,
    fields: {
      hosts: hostsField(secret),
      ...limitFields(secret),
      again: {
        label: "Give the secret again",
        help: "Adding a host or a query parameter takes that, and so does changing its headers.",
        checkbox: true,
      },
      ...contentFields((values) => values.again && kindOf(secret), await storePaths(view), secret),
    },
    verb: "Save",
    irreversible: true,
    async submit(given) {
      const body = { ...limitsOf(given), ...(given.again && contentOf(kindOf(secret), given)) };
      if (body.hosts?.length === 0) delete body.hosts;
      await call("PUT", `/v1/secrets/${secret.id}`, body);
      await refresh();
    },
  });
}
