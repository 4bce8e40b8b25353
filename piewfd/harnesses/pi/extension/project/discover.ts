/** Reads Pi's configuration for a folder without running any extension: its settings, trust and extensions. */

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  CONFIG_DIR_NAME,
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";
import { BUILTINS } from "../session/resources.ts";
import type { Discover, Discovered, Problem, Project } from "../wire.ts";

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
    .map(({ path }) => (!path.startsWith("builtin:") && existsSync(path) ? realpathSync(path) : path))
    .filter((path) => path.startsWith("builtin:") || !isInWorkflowPackage(path));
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
    return { trusted: true, trustSource: "the project has no file that Pi would ask about", trustedByDefault: true };
  return { trusted: policy === "always", trustSource: `Pi's defaultProjectTrust is "${policy}"` };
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
  try {
    return new RegExp(`["']${API}(/registry)?["']`).test(readFileSync(path, "utf8"));
  } catch {
    return false; // Loading the extension will report the error.
  }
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

type Settings = ReturnType<SettingsManager["getGlobalSettings"]>;
type Folder = Pick<Project, "cwd" | "trusted" | "trustedByDefault">;

/** A snapshot of Pi's settings. Sessions work on copies of it, so that nothing is written to the user's files. */
export class SettingsSnapshot {
  readonly problems: Problem[];
  readonly #global: Settings;
  readonly #project: Settings;
  readonly #folder: Folder;

  constructor(folder: Folder) {
    // The SDK trusts a project unless it is told otherwise.
    const files = SettingsManager.create(folder.cwd, getAgentDir(), { projectTrusted: isTrustedNow(folder) });
    this.problems = files
      .drainErrors()
      .map(({ path, scope, error }) => ({ kind: "settings", source: path ?? scope, message: error.message }));
    // Cache warming would spend money while an agent waits at a gate, where no budget counts it.
    this.#global = { ...files.getGlobalSettings(), cacheWarming: "off" };
    this.#project = files.getProjectSettings();
    this.#folder = folder;
  }

  /** Return an in-memory copy with `changes` applied. `cwd` is where the session works, which may be a worktree. */
  copy(changes: Settings = {}, cwd = this.#folder.cwd): SettingsManager {
    const texts = {
      global: JSON.stringify({ ...this.#global, ...changes }),
      project: JSON.stringify({ ...this.#project, ...changes }),
    };
    const withLock = (scope: keyof typeof texts, update: (text: string) => string | undefined) => {
      texts[scope] = update(texts[scope]) ?? texts[scope];
    };
    return SettingsManager.fromStorage({ withLock }, { projectTrusted: isTrustedNow({ ...this.#folder, cwd }) });
  }
}

/** Whether a folder is still trusted. A checkout or an agent may have added files that Pi would ask about. */
function isTrustedNow({ cwd, trusted, trustedByDefault }: Folder): boolean {
  return trusted && !(trustedByDefault && hasTrustRequiringProjectResources(cwd));
}
