/** The extensions that come with piewfd. Each uses only the public API, and gives way to a user's of the same name. */

import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { Registry } from "../registry/registry.ts";
import type { Project, Registered } from "../wire.ts";
import { CAST, reviewLoop } from "./review-loop.ts";
import { rolesExtension } from "./roles/hook.ts";
import { bundledLibrary, type Library, readLibrary } from "./roles/library.ts";

export const ROLES = "builtin:roles";
const REVIEW_LOOP = "builtin:review-loop";

/** Gives the roles, unless those are a user's hook's affair. */
export async function registerBundled(registry: Registry, { cwd, trusted }: Project): Promise<Library | undefined> {
  if (!registry.find("functions", "reviewLoop")) registry.add(reviewLoop, REVIEW_LOOP);
  if (registry.find("agentPreparationHooks", "roles")) return undefined;
  const packaged = registry.registrations.flatMap(({ extension, file }) =>
    (extension.roleDirectories ?? []).map((folder) => ({ folder, owner: file })),
  );
  const library = await readLibrary({ packaged, agentDir: getAgentDir(), project: trusted ? cwd : undefined });
  registry.add(rolesExtension(library), ROLES);
  return library;
}

export function describeRoles(registry: Registry, library: Library | undefined): Pick<Registered, "roles" | "casts"> {
  const roles = [...(library?.roles.values() ?? [])]
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map(
      ({ name, file, description, extension, model, bundled, tools = [], skills = [], extensions = [], doubts }) => ({
        entry: { name, file, description, extension, model },
        ...{ bundled, doubts, tools: [...tools], skills: [...skills], extensions: [...extensions] },
      }),
    );
  const isBundled = registry.find("functions", "reviewLoop")?.file === REVIEW_LOOP;
  return { roles, casts: isBundled ? { reviewLoop: CAST } : {} };
}

/** The hooks of a project to which the user has added nothing. */
export async function onlyBundled(): Promise<Registry> {
  const registry = new Registry();
  registry.add(rolesExtension(await bundledLibrary()), ROLES);
  return registry;
}
