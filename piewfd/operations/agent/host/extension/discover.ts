/** Which extensions Pi would load in a folder. None of them runs. */

import { existsSync, readFileSync, realpathSync } from "node:fs";
import { dirname, join } from "node:path";
import {
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
} from "@earendil-works/pi-coding-agent";
import { BUILTINS } from "./resources.ts";
import { SavedSettings } from "./settings.ts";
import type { Discover, Discovered } from "./wire.ts";

/** It would start a workflow engine of its own inside every agent. */
const WORKFLOW_ENGINE = "pi-extensible-workflows";

export async function discover({ cwd, trusted: decided }: Discover): Promise<Discovered> {
  const trusted = decided ?? trustedUnasked(cwd);
  const { extensions } = await new DefaultPackageManager({
    cwd,
    agentDir: getAgentDir(),
    settingsManager: new SavedSettings(cwd, trusted).copy(),
    builtinExtensions: Object.keys(BUILTINS),
  }).resolve();
  const paths = extensions
    .filter(({ enabled }) => enabled)
    .flatMap(({ path }) => (path.startsWith("builtin:") ? [path] : usersExtension(path)));
  return { type: "discovered", trusted, extensions: [...new Set(paths)] };
}

/** What a Pi with no one to ask decides. */
function trustedUnasked(cwd: string): boolean {
  const saved = new ProjectTrustStore(getAgentDir()).get(cwd);
  if (saved !== null) return saved;
  return (
    !hasTrustRequiringProjectResources(cwd) ||
    new SavedSettings(cwd, false).copy().getDefaultProjectTrust() === "always"
  );
}

function usersExtension(path: string): string[] {
  const real = existsSync(path) ? realpathSync(path) : path;
  return packageName(real) === WORKFLOW_ENGINE ? [] : [real];
}

/** The name in the nearest manifest that has one. */
function packageName(path: string): string | undefined {
  try {
    const { name } = JSON.parse(readFileSync(join(path, "package.json"), "utf8"));
    if (name) return name;
  } catch {
    // Most folders have none.
  }
  return dirname(path) === path ? undefined : packageName(dirname(path));
}
