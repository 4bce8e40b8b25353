/** Makes the next load of an extension read its files again, past both of the caches that would keep the old code. */

import { statSync } from "node:fs";
import * as nodeModule from "node:module";
import { fileURLToPath, pathToFileURL } from "node:url";
import { DefaultResourceLoader, getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import { only } from "./resources.ts";

const API = /^pi-extensible-workflows(\/registry)?$/;

/** When each extension file, and each file that one imports through Node, was last changed. */
const stamps = new Map<string, number | undefined>();
let edition = 0;

export async function forgetModules(extensions: string[], cwd: string): Promise<void> {
  outdateNodesModules(extensions.filter((path) => !path.startsWith("builtin:")));
  // Pi keeps the modules that it compiles for the whole process, and drops them only when some loader loads again.
  const empty = new DefaultResourceLoader({
    ...only([]),
    cwd,
    agentDir: getAgentDir(),
    settingsManager: SettingsManager.inMemory({}, { projectTrusted: false }),
    noSkills: true,
    noContextFiles: true,
  });
  await empty.reload();
  await empty.reload();
}

/** Pi leaves plain ES modules to Node, which never drops one. So after an edit, and only then, they get new URLs. */
function outdateNodesModules(extensions: string[]): void {
  const plain = extensions.filter((path) => /\.m?js$/.test(path));
  // Bun has no such hooks.
  if (stamps.size === 0 && plain.length > 0) nodeModule.registerHooks?.({ resolve });
  if ([...stamps].some(([path, stamp]) => stampOf(path) !== stamp)) edition++;
  for (const path of [...stamps.keys(), ...plain]) stamps.set(path, stampOf(path));
}

const resolve: nodeModule.ResolveHookSync = (specifier, context, next) => {
  const isImport = [...context.conditions].includes("import");
  const found = next(isImport && API.test(specifier) ? standIn(specifier) : specifier, context);
  if (!isImport || !found.url.startsWith("file:") || !(isWatched(found.url) || isWatched(context.parentURL))) {
    return found;
  }
  const path = fileURLToPath(found.url);
  if (!stamps.has(path)) stamps.set(path, stampOf(path));
  if (edition === 0) return found;
  const url = new URL(found.url);
  url.searchParams.set("edition", String(edition));
  return { ...found, url: url.href };
};

/** Node's `import`, unlike its `require`, does not look in NODE_PATH. */
function standIn(specifier: string): string {
  return pathToFileURL(nodeModule.createRequire(import.meta.url).resolve(specifier)).href;
}

function isWatched(url: string | undefined): boolean {
  return url?.startsWith("file:") === true && stamps.has(fileURLToPath(url));
}

function stampOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.ctimeMs;
}
