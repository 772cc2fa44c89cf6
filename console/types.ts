// The parts of the API's replies that the console reads. /openapi.json has the rest.

export type Role = "read_only" | "member" | "admin" | "operator";

export interface Page<T> {
  data: T[];
  next_cursor: string | null;
}

export interface Resources {
  vcpu: number;
  memory_mib: number;
  disk_mib: number;
}

export interface Sandbox {
  id: string;
  name: string | null;
  state: string;
  conditions: { message: string }[];
  template: string;
  effective_resources: Resources;
  metadata: Record<string, string | number | boolean>;
  runtime: string | null;
  accelerator: string | null;
  node_id: string | null;
  parent_id: string | null;
  scope: string;
  secrets: Record<string, string>;
  created_at: string;
}

export interface Operation {
  target_id: string;
  completed_at: string | null;
  terminal_error: { message: string } | null;
}

export interface Snapshot {
  id: string;
  sandbox_id: string;
  snapshot_type: string;
  state: string;
  label: string | null;
  retention_tier: string;
  created_at: string;
}

export interface Session {
  id: string;
  attach: { url: string; token: string };
}

export interface FileEntry {
  name: string;
  path: string;
  path_base64?: string;
  file_type: string;
  size_bytes: number;
  mode: number;
  modified_at: string | null;
  symlink_target: string | null;
}

export interface Stats {
  cpu_usage_usec: number;
  memory_current: number;
  network_rx_bytes: number;
  network_tx_bytes: number;
}

export interface Destination {
  domain?: string;
  wildcard_domain?: string;
  ip?: string;
  cidr?: string;
  ports?: number[];
  protocol?: string;
}

export interface Policy {
  egress: { default_action: string; allow?: Destination[]; deny?: Destination[] };
}

export interface AuditRecord {
  sequence: number;
  time: string;
  kind: string;
  sandbox_id: string | null;
  protocol: string | null;
  host: string | null;
  port: number | null;
  method: string | null;
  path: string | null;
  rule: string | null;
  secret: string | null;
  reason: string | null;
  count: number;
}

export interface Template {
  name: string;
  description: string | null;
  variants: { tags: string[]; content_hash: string; built_at: string; resources: Resources }[];
}

export interface ApiKey {
  id: string;
  name: string;
  hint: string;
  role: Role;
  scope: string;
  state: string;
  expires_at: string | null;
}

export interface Caller {
  api_key: ApiKey;
  org: { id: string; name: string };
}
