/** Finds the extensions that Pi would load in a folder, without running them, and whether it is trusted. */

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  CONFIG_DIR_NAME,
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
} from "@earendil-works/pi-coding-agent";
import { BUILTINS } from "../session/resources.ts";
import type { Discover, Discovered } from "../wire.ts";
import { SettingsSnapshot } from "./settings.ts";

/** What piewfd reads of a project only if it is trusted. Pi does not ask for trust because of these. */
const TRUSTED_ONLY_PATHS = [
  `${CONFIG_DIR_NAME}/pi-extensible-workflows`,
  `${CONFIG_DIR_NAME}/pi-ext-roles`,
  `${CONFIG_DIR_NAME}/workflows`,
  ".claude/agents",
  ".claude/workflows",
  ".fabro/project.toml",
];

type Trust = Pick<Discovered, "trusted" | "trustSource" | "trustedByDefault">;

/** Return a folder's trust and its enabled extensions, with the caller's additions and removals applied. */
export async function discover({ cwd, trusted: decided, extraExtensions = [] }: Discover): Promise<Discovered> {
  const piAsks = hasTrustRequiringProjectResources(cwd);
  const trustRequired = piAsks || TRUSTED_ONLY_PATHS.some((file) => existsSync(join(cwd, file)));
  const trust = decided === null ? headlessTrust(cwd, piAsks) : { trusted: decided, trustSource: "the caller chose" };
  const { extensions } = await new DefaultPackageManager({
    cwd,
    agentDir: getAgentDir(),
    settingsManager: new SettingsSnapshot({ cwd, ...trust }).copy(),
    builtinExtensions: Object.keys(BUILTINS),
  }).resolve();
  const paths = extensions
    .filter(({ enabled }) => enabled)
    .flatMap(({ path }) => (path.startsWith("builtin:") ? [path] : resolveUserExtension(path)));
  const wanted = [...extraExtensions, ...paths].filter(
    (path) => !path.startsWith("!") && !extraExtensions.includes(`!${path}`),
  );
  const distinct = [...new Set(wanted)];
  const workflowExtensions = distinct.filter(usesWorkflowApi);
  return { type: "discovered", ...trust, extensions: distinct, workflowExtensions, trustRequired };
}

/** Decide trust as Pi does when it cannot ask, except that "never" also applies to piewfd's own files. */
function headlessTrust(cwd: string, piAsks: boolean): Trust {
  const saved = new ProjectTrustStore(getAgentDir()).get(cwd);
  if (saved !== null) return { trusted: saved, trustSource: "Pi has a saved decision" };
  const policy = new SettingsSnapshot({ cwd, trusted: false }).copy().getDefaultProjectTrust();
  if (policy === "ask" && !piAsks)
    return { trusted: true, trustSource: "nothing here makes Pi ask", trustedByDefault: true };
  return { trusted: policy === "always", trustSource: `Pi's defaultProjectTrust is "${policy}"` };
}

function resolveUserExtension(path: string): string[] {
  const real = existsSync(path) ? realpathSync(path) : path;
  return isInWorkflowPackage(real) ? [] : [real];
}

const API = "pi-extensible-workflows";
/** The packages that start workflows. `@piewf/herdr` is here because it would open panes beside the daemon's. */
const WORKFLOW_PACKAGES = ["piewf", API, "@piewf/herdr"];

type Manifest = { name: string; pi?: object; dependencies?: object; peerDependencies?: object };

/** Whether a file is part of a package that starts workflows. Agents get neither its extensions nor its skills. */
export function isInWorkflowPackage(path: string): boolean {
  return WORKFLOW_PACKAGES.includes(findManifest(path)?.name ?? "");
}

/** Whether an extension's source names the workflow API, or its Pi package depends on it. */
function usesWorkflowApi(path: string): boolean {
  if (path.startsWith("builtin:")) return false;
  const { pi, dependencies, peerDependencies } = findManifest(path) ?? {};
  if (pi && API in { ...dependencies, ...peerDependencies }) return true;
  return new RegExp(`["']${API}(/registry)?["']`).test(readOrEmpty(path));
}

/** Return the nearest `package.json` that has a name. */
function findManifest(path: string): Manifest | undefined {
  try {
    const manifest = JSON.parse(readFileSync(join(path, "package.json"), "utf8"));
    if (manifest.name) return manifest;
  } catch {
    // Most folders have no package.json.
  }
  return dirname(path) === path ? undefined : findManifest(dirname(path));
}

function readOrEmpty(path: string): string {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return ""; // Loading the extension will report the error.
  }
}
