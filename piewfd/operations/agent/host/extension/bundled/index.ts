/** The extensions that come with piewfd. Each uses only the public API, and gives way to a user's of the same name. */

import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { Registry } from "../registry/registry.ts";
import type { Project } from "../wire.ts";
import { reviewLoop } from "./review-loop.ts";
import { rolesExtension } from "./roles/hook.ts";
import { bundledLibrary, type Library, readLibrary } from "./roles/library.ts";

export const ROLES = "builtin:roles";

/** Gives the roles, unless those are a user's hook's affair. */
export async function registerBundled(registry: Registry, { cwd, trusted }: Project): Promise<Library | undefined> {
  if (!registry.find("functions", "reviewLoop")) registry.add(reviewLoop, "builtin:review-loop");
  if (registry.find("agentPreparationHooks", "roles")) return undefined;
  const packaged = registry.registrations.flatMap(({ extension, file }) =>
    (extension.roleDirectories ?? []).map((folder) => ({ folder, owner: file })),
  );
  const library = await readLibrary({ packaged, agentDir: getAgentDir(), project: trusted ? cwd : undefined });
  registry.add(rolesExtension(library), ROLES);
  return library;
}

/** The hooks of a project to which the user has added nothing. */
export async function onlyBundled(): Promise<Registry> {
  const registry = new Registry();
  registry.add(rolesExtension(await bundledLibrary()), ROLES);
  return registry;
}
