/** A tool's arguments are always an object, so any other result travels as `{result: …}`. */

import type { Schema } from "../wire.ts";

/** Keywords that hold data, where a `$ref` is no reference, and keywords whose keys are names and no keywords. */
const DATA = new Set(["const", "default", "enum", "examples"]);
const NAMED = new Set(["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"]);

export function goesBare(schema: Schema): boolean {
  return schema.type === "object";
}

/** Definitions move to the new root, which is the only place where every provider keeps them. */
export function wrap({ $id, ...schema }: Schema): Schema {
  const { $schema, $defs, definitions, ...result } = repoint(schema, typeof $id === "string" ? $id : "") as Schema;
  const hoisted = Object.entries({ $schema, $defs, definitions }).filter(([, value]) => value !== undefined);
  return {
    ...Object.fromEntries(hoisted),
    type: "object",
    properties: { result },
    required: ["result"],
    additionalProperties: false,
  };
}

function repoint(node: unknown, rootId: string): unknown {
  if (Array.isArray(node)) return node.map((item) => repoint(item, rootId));
  // References under an `$id` are relative to it, wherever it is moved.
  if (!isObject(node) || typeof node.$id === "string") return node;
  return mapValues(node, (value, keyword) => {
    if (keyword === "$ref" && typeof value === "string") return moved(value, rootId);
    if (NAMED.has(keyword) && isObject(value)) return mapValues(value, (child) => repoint(child, rootId));
    return DATA.has(keyword) ? value : repoint(value, rootId);
  });
}

function moved(reference: string, rootId: string): string {
  const [resource, fragment = ""] = reference.split("#");
  if (resource && resource !== rootId.replace(/#$/, "")) return reference;
  const staysPut = /^(\/(\$defs|definitions)\/|[^/])/.test(fragment);
  return staysPut ? `#${fragment}` : `#/properties/result${fragment}`;
}

export function isObject(value: unknown): value is Schema {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

function mapValues(object: Schema, change: (value: unknown, key: string) => unknown): Schema {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}
