/**
 * Pi leaves plain JavaScript and JSON to Node, which never reads a module twice. So after an edit, and only then,
 * those that extensions have imported get new URLs, or are dropped from the cache of `require`.
 */

import { statSync } from "node:fs";
import * as nodeModule from "node:module";
import { isAbsolute } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";

const API = /^pi-extensible-workflows(\/registry)?$/;
const nodesRequire = nodeModule.createRequire(import.meta.url);

/** When each of those files was last changed. */
const stamps = new Map<string, number | undefined>();
let edition = 0;
let isHooked = false;

export function outdateEditedModules(): void {
  if (!isHooked) nodeModule.registerHooks?.({ resolve }); // Bun has no such hooks
  isHooked = true;
  if ([...stamps].every(([path, stamp]) => stampOf(path) === stamp)) return;
  edition++;
  for (const path of stamps.keys()) {
    stamps.set(path, stampOf(path));
    if (!path.endsWith(".node")) delete nodesRequire.cache[path]; // an addon can be opened only once
  }
}

const resolve: nodeModule.ResolveHookSync = (specifier, context, next) => {
  const isImport = [...context.conditions].includes("import");
  const found = next(isImport && API.test(specifier) ? standIn(specifier) : specifier, context);
  if (!found.url.startsWith("file:") || !(isHandedOver(specifier) || isWatched(context.parentURL))) return found;
  const path = fileURLToPath(found.url);
  if (!stamps.has(path)) stamps.set(path, stampOf(path));
  if (edition === 0 || !isImport) return found;
  const url = new URL(found.url);
  url.searchParams.set("edition", String(edition));
  return { ...found, url: url.href };
};

/** Node's `import`, unlike its `require`, does not look in NODE_PATH. */
function standIn(specifier: string): string {
  return pathToFileURL(nodesRequire.resolve(specifier)).href;
}

/** Pi's compiler has already resolved what it leaves to Node. Pi's own imports are relative or bare. */
function isHandedOver(specifier: string): boolean {
  return isAbsolute(specifier) || specifier.startsWith("file:");
}

function isWatched(url: string | undefined): boolean {
  return url?.startsWith("file:") === true && stamps.has(fileURLToPath(url));
}

function stampOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.ctimeMs;
}
