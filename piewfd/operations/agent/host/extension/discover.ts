/** Which extensions Pi would load in a folder. None of them runs. */

import { existsSync, realpathSync } from "node:fs";
import {
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
} from "@earendil-works/pi-coding-agent";
import { belongsToAnEngine } from "./engines.ts";
import { BUILTINS } from "./resources.ts";
import { SavedSettings } from "./settings.ts";
import type { Discover, Discovered } from "./wire.ts";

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
  return belongsToAnEngine(real) ? [] : [real];
}
