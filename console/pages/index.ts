// The pages, by the first part of their path, in the order of the menu.
import type { Child } from "../dom";
import type { Role } from "../types";
import type { View } from "../widgets";
import { egressPage } from "./egress";
import { keysPage } from "./keys";
import { nodesPage } from "./nodes";
import { organizationsPage } from "./organizations";
import { poolsPage } from "./pools";
import { profilesPage } from "./profiles";
import { referencePage } from "./reference";
import { sandboxesPage } from "./sandboxes";
import { secretsPage } from "./secrets";
import { snapshotsPage } from "./snapshots";
import { templatesPage } from "./templates";
import { volumesPage } from "./volumes";

export const pages = new Map<string, { title: string; least: Role; show: (view: View, rest: string[]) => Child }>([
  ["sandboxes", { title: "Sandboxes", least: "read_only", show: sandboxesPage }],
  ["snapshots", { title: "Snapshots", least: "read_only", show: snapshotsPage }],
  ["volumes", { title: "Volumes", least: "read_only", show: volumesPage }],
  ["egress", { title: "Egress log", least: "read_only", show: egressPage }],
  ["profiles", { title: "Profiles", least: "admin", show: profilesPage }],
  ["templates", { title: "Templates", least: "read_only", show: templatesPage }],
  ["secrets", { title: "Secrets", least: "read_only", show: secretsPage }],
  ["keys", { title: "Keys", least: "admin", show: keysPage }],
  ["organizations", { title: "Organizations", least: "admin", show: organizationsPage }],
  ["pools", { title: "Pools", least: "admin", show: poolsPage }],
  ["nodes", { title: "Nodes", least: "operator", show: nodesPage }],
  ["reference", { title: "API reference", least: "read_only", show: referencePage }],
]);
