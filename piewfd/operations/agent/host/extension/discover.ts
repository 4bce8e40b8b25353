/** Which extensions Pi would load in a folder. None of them runs. */

import { existsSync, realpathSync } from "node:fs";
import {
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
} from "@earendil-works/pi-coding-agent";
import { belongsToAnEngine, extendsWorkflows } from "./engines.ts";
import { BUILTINS } from "./resources.ts";
import { SavedSettings } from "./settings.ts";
import type { Discover, Discovered } from "./wire.ts";

export async function discover({ cwd, trusted: decided, brought = [] }: Discover): Promise<Discovered> {
  const trustRequired = hasTrustRequiringProjectResources(cwd);
  const [trusted, trustSource] = decided === null ? trustedUnasked(cwd, trustRequired) : [decided, "the caller chose"];
  const { extensions } = await new DefaultPackageManager({
    cwd,
    agentDir: getAgentDir(),
    settingsManager: new SavedSettings(cwd, trusted).copy(),
    builtinExtensions: Object.keys(BUILTINS),
  }).resolve();
  const paths = extensions
    .filter(({ enabled }) => enabled)
    .flatMap(({ path }) => (path.startsWith("builtin:") ? [path] : usersExtension(path)));
  const wanted = [...brought, ...paths].filter((path) => !path.startsWith("!") && !brought.includes(`!${path}`));
  const distinct = [...new Set(wanted)];
  const registrants = distinct.filter(extendsWorkflows);
  return { type: "discovered", trusted, extensions: distinct, registrants, trustRequired, trustSource };
}

/** What a Pi with no one to ask decides. */
function trustedUnasked(cwd: string, required: boolean): [trusted: boolean, source: string] {
  const saved = new ProjectTrustStore(getAgentDir()).get(cwd);
  if (saved !== null) return [saved, "Pi has a saved decision"];
  if (!required) return [true, "nothing here makes Pi ask"];
  const policy = new SavedSettings(cwd, false).copy().getDefaultProjectTrust();
  return [policy === "always", `Pi's defaultProjectTrust is "${policy}"`];
}

function usersExtension(path: string): string[] {
  const real = existsSync(path) ? realpathSync(path) : path;
  return belongsToAnEngine(real) ? [] : [real];
}
