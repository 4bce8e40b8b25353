/**
 * One reading of the extensions' code. Pi would read a file again for a later session, so sessions are given the
 * factories instead, and no edit or removal reaches those that start from this reading.
 */

import { dirname } from "node:path";
import { fileURLToPath } from "node:url";
import {
  createEventBus,
  discoverAndLoadExtensions,
  type ExtensionFactory,
  type InlineExtension,
} from "@earendil-works/pi-coding-agent";
import { outdateEditedModules } from "./cache.ts";

type Importer = (file: string) => Promise<{ default?: unknown }>;

const IMPORTER = fileURLToPath(new URL("importer.ts", import.meta.url));

export class Modules {
  readonly #factories = new Map<string, Promise<ExtensionFactory>>();

  /** A file is read when its factory is first called. Pi then reports a fault in it as the factory's. */
  inline(file: string): InlineExtension {
    return { name: file, factory: async (pi) => (await this.#factory(file))(pi) };
  }

  #factory(file: string): Promise<ExtensionFactory> {
    const factory = this.#factories.get(file) ?? read(file);
    this.#factories.set(file, factory);
    return factory;
  }
}

/** Puts the files back in the place of Pi's names for them. */
export function withFiles(text: string): string {
  return text.replace(/<inline:(\/.*?)>/g, "$1");
}

async function read(file: string): Promise<ExtensionFactory> {
  const importer = await newImporter();
  outdateEditedModules();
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
