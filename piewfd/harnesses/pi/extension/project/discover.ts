/** Which extensions Pi would load in a folder. None of them runs. */

import { existsSync, realpathSync } from "node:fs";
import { join } from "node:path";
import {
  CONFIG_DIR_NAME,
  DefaultPackageManager,
  getAgentDir,
  hasTrustRequiringProjectResources,
  ProjectTrustStore,
} from "@earendil-works/pi-coding-agent";
import { BUILTINS } from "../session/resources.ts";
import type { Discover, Discovered } from "../wire.ts";
import { belongsToAnEngine, extendsWorkflows } from "./engines.ts";
import { SavedSettings } from "./settings.ts";

/** What we read of a project only if it is trusted. Pi does not ask about these. */
const OUR_FILES = [
  `${CONFIG_DIR_NAME}/pi-extensible-workflows`,
  `${CONFIG_DIR_NAME}/pi-ext-roles`,
  `${CONFIG_DIR_NAME}/workflows`,
  ".claude/agents",
  ".claude/workflows",
  ".fabro/project.toml",
];

type Trust = Pick<Discovered, "trusted" | "trustSource" | "unasked">;

export async function discover({ cwd, trusted: decided, brought = [] }: Discover): Promise<Discovered> {
  const piAsks = hasTrustRequiringProjectResources(cwd);
  const trustRequired = piAsks || OUR_FILES.some((file) => existsSync(join(cwd, file)));
  const trust = decided === null ? headlessTrust(cwd, piAsks) : { trusted: decided, trustSource: "the caller chose" };
  const { extensions } = await new DefaultPackageManager({
    cwd,
    agentDir: getAgentDir(),
    settingsManager: new SavedSettings({ cwd, ...trust }).copy(),
    builtinExtensions: Object.keys(BUILTINS),
  }).resolve();
  const paths = extensions
    .filter(({ enabled }) => enabled)
    .flatMap(({ path }) => (path.startsWith("builtin:") ? [path] : usersExtension(path)));
  const wanted = [...brought, ...paths].filter((path) => !path.startsWith("!") && !brought.includes(`!${path}`));
  const distinct = [...new Set(wanted)];
  const registrants = distinct.filter(extendsWorkflows);
  return { type: "discovered", ...trust, extensions: distinct, registrants, trustRequired };
}

/** What a Pi with no one to ask decides, except that "never" holds for our files too. */
function headlessTrust(cwd: string, piAsks: boolean): Trust {
  const saved = new ProjectTrustStore(getAgentDir()).get(cwd);
  if (saved !== null) return { trusted: saved, trustSource: "Pi has a saved decision" };
  const policy = new SavedSettings({ cwd, trusted: false }).copy().getDefaultProjectTrust();
  if (policy === "ask" && !piAsks) return { trusted: true, trustSource: "nothing here makes Pi ask", unasked: true };
  return { trusted: policy === "always", trustSource: `Pi's defaultProjectTrust is "${policy}"` };
}

function usersExtension(path: string): string[] {
  const real = existsSync(path) ? realpathSync(path) : path;
  return belongsToAnEngine(real) ? [] : [real];
}
