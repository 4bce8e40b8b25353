/**
 * Imports extensions' code, so that a run keeps the version that it started with and a new run sees edits.
 *
 * Pi would read a file again for each session, so sessions are given factories that were imported once.
 */

import { statSync } from "node:fs";
import * as nodeModule from "node:module";
import { dirname, isAbsolute } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import {
  createEventBus,
  discoverAndLoadExtensions,
  type ExtensionAPI,
  type ExtensionFactory,
  type InlineExtension,
} from "@earendil-works/pi-coding-agent";
import { wrapCallbacks } from "../pi-internals.ts";
import { followCallbacks, runExtensionCode, runLoading, throwIfRevoked } from "../running-code.ts";

type Importer = (file: string) => Promise<{ default?: unknown }>;

const IMPORTER = fileURLToPath(new URL("importer.ts", import.meta.url));

/** The factories of a project's extensions, by file. Each is imported once, so later edits do not affect it. */
export type ExtensionModules = Map<string, Promise<ExtensionFactory>>;

/** Wrap a file as an inline extension. It is imported on first use, so Pi reports an error in it as the factory's. */
export function inlineExtension(file: string, modules: ExtensionModules): InlineExtension {
  const load: ExtensionFactory = async (pi) => {
    attributeCallbacks(pi, file);
    const imported = modules.get(file) ?? importFactory(file);
    modules.set(file, imported);
    return (await imported)(pi);
  };
  const factory: ExtensionFactory = (pi) =>
    runExtensionCode({ extension: file, part: undefined }, () => runLoading(async () => load(pi)));
  return { name: file, factory };
}

/** Have an extension's tools and handlers named if they block. Handlers outlive a revocation, so that they clean up. */
function attributeCallbacks(pi: ExtensionAPI, extension: string): void {
  followCallbacks();
  wrapCallbacks(
    pi,
    (tool, execute) => {
      throwIfRevoked();
      return runExtensionCode({ extension, part: `the tool ${tool}` }, execute);
    },
    (event, handle) => runExtensionCode({ extension, part: `the ${event} handler` }, handle),
  );
}

/** Replace Pi's `<inline:PATH>` names in a text with the paths. */
export function restoreFilePaths(text: string): string {
  return text.replace(/<inline:(\/.*?)>/g, "$1");
}

async function importFactory(file: string): Promise<ExtensionFactory> {
  const importer = await newImporter();
  invalidateEditedModules();
  const module = await importer(file);
  const factory = module.default ?? module;
  if (typeof factory !== "function") throw new Error("Its default export must be a function that takes Pi's API.");
  return factory as ExtensionFactory;
}

async function newImporter(): Promise<Importer> {
  const { promise, resolve } = Promise.withResolvers<unknown>();
  const [bus, withoutExtensions] = [createEventBus(), dirname(IMPORTER)];
  bus.on("importer", resolve);
  const { errors } = await discoverAndLoadExtensions([IMPORTER], withoutExtensions, withoutExtensions, bus);
  if (errors[0]) throw new Error(errors[0].error);
  return (await promise) as Importer;
}

const API = /^pi-extensible-workflows(\/registry)?$/;
const nodeRequire = nodeModule.createRequire(import.meta.url);

/** The change time of each file that Node has imported for an extension. */
const changeTimes = new Map<string, number | undefined>();
let revision = 0;
let isHooked = false;

/**
 * Make Node read the extensions' modules again if any was edited. Pi leaves JavaScript and JSON to Node, which never
 * reads a module twice, so they get new URLs and are dropped from the cache of `require`.
 */
function invalidateEditedModules(): void {
  if (!isHooked) nodeModule.registerHooks?.({ resolve: resolveHook }); // Bun has no such hooks.
  isHooked = true;
  if ([...changeTimes].every(([path, time]) => changeTimeOf(path) === time)) return;
  revision++;
  for (const path of changeTimes.keys()) {
    changeTimes.set(path, changeTimeOf(path));
    if (!path.endsWith(".node")) delete nodeRequire.cache[path]; // An addon can be loaded only once.
  }
}

const resolveHook: nodeModule.ResolveHookSync = (specifier, context, next) => {
  const isImport = [...context.conditions].includes("import");
  // Our API is found with `require`, because `import` does not look in NODE_PATH.
  const target = isImport && API.test(specifier) ? pathToFileURL(nodeRequire.resolve(specifier)).href : specifier;
  const found = next(target, context);
  if (!found.url.startsWith("file:") || !(isResolvedByPi(specifier) || isWatched(context.parentURL))) return found;
  const path = fileURLToPath(found.url);
  if (!changeTimes.has(path)) changeTimes.set(path, changeTimeOf(path));
  if (revision === 0 || !isImport) return found;
  const url = new URL(found.url);
  url.searchParams.set("revision", String(revision));
  return { ...found, url: url.href };
};

/** Whether Pi's compiler resolved this import of an extension's. Pi's own imports are relative or bare. */
function isResolvedByPi(specifier: string): boolean {
  return isAbsolute(specifier) || specifier.startsWith("file:");
}

function isWatched(url: string | undefined): boolean {
  return url?.startsWith("file:") === true && changeTimes.has(fileURLToPath(url));
}

function changeTimeOf(path: string): number | undefined {
  return statSync(path, { throwIfNoEntry: false })?.ctimeMs;
}
