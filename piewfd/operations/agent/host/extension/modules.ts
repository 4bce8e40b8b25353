/** Makes the next load of an extension read its files again, past both of the caches that would keep the old code. */

import { statSync } from "node:fs";
import * as nodeModule from "node:module";
import { dirname } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { DefaultResourceLoader, getAgentDir, getPackageDir, SettingsManager } from "@earendil-works/pi-coding-agent";
import { only } from "./resources.ts";

const API = /^pi-extensible-workflows(\/registry)?$/;
const require = nodeModule.createRequire(import.meta.url);

/** When each file that Node has loaded for an extension was last changed. */
const stamps = new Map<string, number | undefined>();
const extensionFolders = new Set<string>();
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

/**
 * Pi leaves JSON and plain JavaScript to Node, which never drops an ES module. So after an edit, and only then, those
 * get new URLs, and the rest leave the cache of `require`.
 */
function outdateNodesModules(extensions: string[]): void {
  // Bun has no such hooks.
  if (extensionFolders.size === 0 && extensions.length > 0) nodeModule.registerHooks?.({ resolve });
  for (const path of extensions) extensionFolders.add(`${dirname(path)}/`);
  if ([...stamps].every(([path, stamp]) => stampOf(path) === stamp)) return;
  edition++;
  for (const path of stamps.keys()) {
    stamps.set(path, stampOf(path));
    delete require.cache[path];
  }
}

const resolve: nodeModule.ResolveHookSync = (specifier, context, next) => {
  const isImport = [...context.conditions].includes("import");
  const found = next(isImport && API.test(specifier) ? standIn(specifier) : specifier, context);
  if (!found.url.startsWith("file:") || found.url.endsWith(".node")) return found; // an addon loads only once
  const path = fileURLToPath(found.url);
  if (!isWatched(context.parentURL) && !isHandedOver(specifier, path)) return found;
  if (!stamps.has(path)) stamps.set(path, stampOf(path));
  if (edition === 0 || !isImport) return found;
  const url = new URL(found.url);
  url.searchParams.set("edition", String(edition));
  return { ...found, url: url.href };
};

/** Node's `import`, unlike its `require`, does not look in NODE_PATH. */
function standIn(specifier: string): string {
  return pathToFileURL(require.resolve(specifier)).href;
}

/** Pi's compiler gives Node whole paths. The packages among them, and Pi itself, are nobody's to edit. */
function isHandedOver(specifier: string, path: string): boolean {
  if (!/^(file:|\/)/.test(specifier)) return false;
  const isOwn = [...extensionFolders].some(
    (folder) => path.startsWith(folder) && !isPackaged(path.slice(folder.length)),
  );
  return isOwn || !(isPackaged(path) || path.startsWith(`${getPackageDir()}/`));
}

function isPackaged(path: string): boolean {
  return path.split("/").includes("node_modules");
}

function isWatched(url: string | undefined): boolean {
  return url?.startsWith("file:") === true && stamps.has(fileURLToPath(url));
}

function stampOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.ctimeMs;
}
