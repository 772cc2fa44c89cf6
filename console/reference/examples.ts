// A curl command for each route. The bodies have the API's types, so one that goes out of date does not compile.
import type * as api from "../types";
import { nameOf, type Route } from "./spec";

const egress = { default_action: "deny", allow: [{ domain: "example.com" }] } satisfies api.NetworkPolicy["egress"];
const path = "/tmp/hello.txt";
const data_base64 = btoa("hello\n");

/** By the operation's id, or else by the name of its request's schema. */
const bodies: Record<string, object | undefined> = {
  CreateSandbox: { name: "example", metadata: { run: "42" }, network_policy: { egress } } satisfies api.CreateSandbox,
  UpdateSandbox: { metadata: { run: "42", stage: "review" } } satisfies api.UpdateSandbox,
  SandboxSelector: { metadata: { run: "42" } } satisfies api.SandboxSelector,
  ForkSandbox: { count: 1, name: "copy" } satisfies api.ForkSandbox,
  SetTimeout: { timeout: "30m" } satisfies api.SetTimeout,
  CreateSnapshot: { type: "full", label: "before" } satisfies api.CreateSnapshot,
  LabelSnapshot: { label: "before" } satisfies api.LabelSnapshot,
  Rollback: { snapshot_name: "before", auto_restart: true } satisfies api.Rollback,
  Command: { command: ["sh", "-c", "echo hello"], timeout: "1m" } satisfies api.Command,
  Signal: { signal: 15 } satisfies api.Signal,
  TerminalRequest: { command: ["bash"], size: { cols: 80, rows: 24 } } satisfies api.TerminalRequest,
  WatchRequest: { path: "/tmp", recursive: true } satisfies api.WatchRequest,
  PortRequest: { port: 8000, protocol: "http" } satisfies api.PortRequest,
  createProtocolSession: { port: 9222, protocol: "cdp" } satisfies api.PortRequest,
  OpenPort: { visibility: "private" } satisfies api.OpenPort,
  closePort: {},
  FileRequest: { path } satisfies api.FileRequest,
  FileList: { path: "/tmp" } satisfies api.FileList,
  FileRead: { path, length: 1024 } satisfies api.FileRead,
  FileWrite: { path, data_base64 } satisfies api.FileWrite,
  FileBatch: { entries: [{ path, data_base64 }] } satisfies api.FileBatch,
  FileMkdir: { path: "/tmp/project" } satisfies api.FileMkdir,
  FileRemove: { path: "/tmp/project", recursive: true } satisfies api.FileRemove,
  FileRename: { old_path: path, new_path: "/tmp/renamed.txt" } satisfies api.FileRename,
  MonitorRequest: { roots: ["/tmp"] } satisfies api.MonitorRequest,
  ModifiedRequest: { window_seconds: 60 } satisfies api.ModifiedRequest,
  createVolume: { name: "data", size_gib: 1 } satisfies api.VolumeRequest,
  growVolume: { size_gib: 2 } satisfies api.VolumeRequest,
  cloneVolume: { name: "copy" } satisfies api.VolumeRequest,
  createTemplate: { name: "app", description: "Our application" } satisfies api.TemplateSettings,
  TemplateSettings: { network_policy: { egress } } satisfies api.TemplateSettings,
  BuildRequest: { dockerfile: "FROM base\nRUN echo hello >/etc/motd\n" } satisfies api.BuildRequest,
  TagRequest: { tag: "stable" } satisfies api.TagRequest,
  PolicyCheck: { url: "https://example.com/docs", network_policy: { egress } } satisfies api.PolicyCheck,
  EgressProfile: { allow: [{ wildcard_domain: "*.example.com" }] } satisfies api.EgressProfile,
  CreateSecret: { name: "API_TOKEN", value: "replace-me", hosts: ["api.example.com"] } satisfies api.CreateSecret,
  ChangeSecret: { value: "replace-me-too" } satisfies api.ChangeSecret,
  CreateCredentialReference: {
    provider: "aws_secrets_manager",
    request_id: "github-token",
    secret_arn: "arn:aws:secretsmanager:eu-west-1:123456789012:secret:agents-github-AbCdEf",
  } satisfies api.CreateCredentialReference,
  WarmPoolRequest: { template_name: "base", target_ready_slots: 1 } satisfies api.WarmPoolRequest,
  WarmPoolChange: { target_ready_slots: 2 } satisfies api.WarmPoolChange,
  WarmPoolPolicy: { template_name: "base", min_ready_slots: 0, max_ready_slots: 4 } satisfies api.WarmPoolPolicy,
  createOrg: { name: "acme", quota: { sandboxes: 20 } } satisfies api.OrgRequest,
  updateOrg: { quota: { sandboxes: 50 } } satisfies api.OrgRequest,
  ApiKeyRequest: { name: "ci", role: "member", expires_in: "30d" } satisfies api.ApiKeyRequest,
  DrainRequest: { mode: "gentle" } satisfies api.DrainRequest,
  DownRequest: { force: false } satisfies api.DownRequest,
};

const queries: Record<string, string | undefined> = {
  downloadFile: `?path=${path}`,
  uploadFile: `?path=${path}`,
  downloadArchive: "?path=/tmp/project",
  uploadArchive: "?path=/tmp/project",
};

const variableFor = (parameter: string): string => parameter.toUpperCase();

export const takesSessionToken = (route: Route): boolean => route.security.some((one) => "sessionToken" in one);

/** The shell variables that the command needs, besides the server and the key. */
export const variablesOf = (route: Route): string[] => [
  ...route.parameters.filter((one) => one.in === "path").map((one) => variableFor(one.name)),
  ...(takesSessionToken(route) ? ["SESSION_TOKEN"] : []),
];

const oneLine = (value: unknown): string => JSON.stringify(value, null, 1).replace(/\n */g, " ");

function bodyOptions(route: Route): string[] {
  const [type, content] = Object.entries(route.requestBody?.content ?? {}).at(0) ?? [];
  if (!content) return [];
  if (type === "application/x-tar") return [`-H 'Content-Type: ${type}' --data-binary @project.tar`];
  if (type !== "application/json") return [`-H 'Content-Type: ${type ?? ""}' --data-binary 'hello'`];
  const body = bodies[route.operationId] ?? bodies[nameOf(content.schema)] ?? {};
  const members = Object.entries(body).map(([name, value]) => `"${name}": ${oneLine(value)}`);
  return [`--json '${oneLine(body).length < 80 ? oneLine(body) : `{\n    ${members.join(",\n    ")}\n  }`}'`];
}

function replyOptions(route: Route): string[] {
  const [status, { content = {} }] = Object.entries(route.responses)[0];
  const type = Object.keys(content).at(0);
  if (type === "text/event-stream") return ["--no-buffer -H 'Accept: text/event-stream'"];
  if (type === "application/x-tar") return ["--output project.tar"];
  if (status === "101") {
    const nonce = `-H "Sec-WebSocket-Key: $(head -c 16 /dev/urandom | base64)"`;
    return [
      "--no-buffer --output - --http1.1 -H 'Connection: Upgrade' -H 'Upgrade: websocket'",
      `-H 'Sec-WebSocket-Version: 13' ${nonce}`,
    ];
  }
  return route.parameters.some((one) => one.name === "Prefer") ? ["-H 'Prefer: wait=120'"] : [];
}

export function exampleOf(route: Route): string {
  const place = route.path.replace(/\{(\w+)\}/g, (_, name: string) => `\${${variableFor(name)}}`);
  const token = takesSessionToken(route) ? "$SESSION_TOKEN" : "$BERTH_TOKEN";
  return [
    `curl -sS ${route.method === "GET" ? "" : `-X ${route.method} `}"$BERTH_URL${place}${queries[route.operationId] ?? ""}"`,
    ...(route.security.length > 0 ? [`-H "Authorization: Bearer ${token}"`] : []),
    ...replyOptions(route),
    ...bodyOptions(route),
  ].join(" \\\n  ");
}
