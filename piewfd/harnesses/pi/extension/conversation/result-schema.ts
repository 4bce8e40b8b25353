/** Adapts a result's JSON Schema to a tool's parameters, and checks Pi's coercion of a result. */

import { isObject } from "../util.ts";
import type { Schema } from "../wire.ts";

/** The keywords that hold data, in which a `$ref` is not a reference. */
const DATA_KEYS = new Set(["const", "default", "enum", "examples"]);
/** The keywords whose keys are names, and not keywords. */
const MAP_KEYS = new Set([
  "$defs",
  "definitions",
  "dependencies",
  "dependentSchemas",
  "patternProperties",
  "properties",
]);

/**
 * Wrap a schema as `{result: …}`, since a tool's arguments are always an object. Definitions move to the new root,
 * which is the only place where every provider keeps them.
 */
export function wrapSchema({ $id, ...schema }: Schema): Schema {
  const rootId = typeof $id === "string" ? $id : "";
  const { $schema, $defs, definitions, ...result } = rewriteReferences(schema, rootId) as Schema;
  const hoisted = Object.entries({ $schema, $defs, definitions }).filter(([, value]) => value !== undefined);
  return {
    ...Object.fromEntries(hoisted),
    type: "object",
    properties: { result },
    required: ["result"],
    additionalProperties: false,
  };
}

function rewriteReferences(node: unknown, rootId: string): unknown {
  if (Array.isArray(node)) return node.map((item) => rewriteReferences(item, rootId));
  // References under an `$id` are relative to it, wherever it is moved.
  if (!isObject(node) || typeof node.$id === "string") return node;
  return mapValues(node, (value, keyword) => {
    if (keyword === "$ref" && typeof value === "string") return rewriteReference(value, rootId);
    if (MAP_KEYS.has(keyword) && isObject(value)) return mapValues(value, (child) => rewriteReferences(child, rootId));
    return DATA_KEYS.has(keyword) ? value : rewriteReferences(value, rootId);
  });
}

function rewriteReference(reference: string, rootId: string): string {
  const [resource, fragment = ""] = reference.split("#");
  if (resource && resource !== rootId.replace(/#$/, "")) return reference;
  const isUnchanged = /^(\/(\$defs|definitions)\/|[^/])/.test(fragment);
  return isUnchanged ? `#${fragment}` : `#/properties/result${fragment}`;
}

function mapValues(object: Schema, change: (value: unknown, key: string) => unknown): Schema {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}

/** Whether `coerced` means the same as `sent`. Pi's coercion may not: it turns null into 0, and 3.7 into 3. */
export function isLosslessCoercion(coerced: unknown, sent: unknown): boolean {
  if (Array.isArray(coerced)) {
    if (!Array.isArray(sent)) return isLoneItem(sent) && isLosslessCoercion(coerced, [sent]);
    return coerced.length === sent.length && coerced.every((item, index) => isLosslessCoercion(item, sent[index]));
  }
  if (isObject(coerced) && isObject(sent)) {
    // Models write null for an optional property that they mean to leave out.
    const kept = Object.keys(sent).filter((key) => sent[key] !== null || Object.hasOwn(coerced, key));
    return (
      kept.length === Object.keys(coerced).length && kept.every((key) => isLosslessCoercion(coerced[key], sent[key]))
    );
  }
  if (coerced === sent) return true;
  if (typeof sent === "string") return sent === JSON.stringify(coerced);
  // Any other number may have lost digits when it was parsed, as version 3.10 does.
  return (typeof sent === "boolean" || Number.isSafeInteger(sent)) && coerced === String(sent);
}

/** Whether a value can stand for a list of one item, as null, blank text and a list sent as text cannot. */
function isLoneItem(sent: unknown): boolean {
  return typeof sent === "string" ? /^\s*[^\s[]/.test(sent) : sent !== null;
}
