/**
 * Turns a result's JSON Schema into tool parameters that every provider accepts, and shows whole to its model.
 *
 * Only the copy that is sent is changed. The daemon checks a result against the schema as it was written.
 */

import { isObject } from "../util.ts";
import type { Schema } from "../wire.ts";

/** The root keywords that Pi passes on to Anthropic. Bedrock and OpenAI reject several of the others there. */
const ROOT_KEYWORDS = new Set([
  "$defs",
  "$schema",
  "additionalProperties",
  "definitions",
  "properties",
  "required",
  "type",
]);
/** Claude rejects any other name for a root property. */
const ROOT_PROPERTY = /^[\w.-]{1,64}$/;

/** The keywords that hold data, in which a `$ref` is not a reference. */
const DATA_KEYS = new Set(["const", "default", "dependentRequired", "enum", "examples"]);
/** The keywords whose keys are names, and not keywords. */
const MAP_KEYS = new Set([
  "$defs",
  "definitions",
  "dependencies",
  "dependentSchemas",
  "patternProperties",
  "properties",
]);

/** Whether the result must be sent as `{result: …}`, and cannot be the tool's arguments themselves. */
export function needsWrapper(schema: Schema): boolean {
  return (
    schema.type !== "object" ||
    !Object.keys(schema).every((keyword) => ROOT_KEYWORDS.has(keyword)) ||
    !Object.keys(Object(schema.properties)).every((name) => ROOT_PROPERTY.test(name))
  );
}

/** Return the result tool's parameters for a schema. OpenAI requires their `properties`, even if there are none. */
export function toParameters(schema: Schema): Schema {
  const portable = rewriteSchemas(schema, toPortable) as Schema;
  return needsWrapper(schema) ? wrapSchema(portable) : { ...portable, properties: portable.properties ?? {} };
}

/** Return a schema that demands no match of a regular expression, which can take JavaScript's engine hours. */
export function withoutPatterns(schema: Schema): Schema {
  return rewriteSchemas(schema, ({ pattern: _pattern, format: _format, patternProperties, ...rest }) =>
    patternProperties ? { ...rest, additionalProperties: true, unevaluatedProperties: true } : rest,
  ) as Schema;
}

/** Wrap a schema as `{result: …}`. Definitions move to the new root, the only place where every provider keeps them. */
function wrapSchema({ $id, ...schema }: Schema): Schema {
  const rootId = typeof $id === "string" ? $id : "";
  const repoint = (node: Schema) =>
    typeof node.$ref === "string" ? { ...node, $ref: wrappedReference(node.$ref, rootId) } : node;
  // References under an `$id` are relative to it, wherever it is moved.
  const { $defs, definitions, ...result } = rewriteSchemas(schema, repoint, (node) => "$id" in node) as Schema;
  const hoisted = Object.entries({ $defs, definitions }).filter(([, value]) => value !== undefined);
  return {
    ...Object.fromEntries(hoisted),
    type: "object",
    properties: { result },
    required: ["result"],
    additionalProperties: false,
  };
}

function wrappedReference(reference: string, rootId: string): string {
  const [resource, fragment = ""] = reference.split("#");
  if (resource && resource !== rootId.replace(/#$/, "")) return reference;
  const isUnchanged = /^(\/(\$defs|definitions)\/|[^/])/.test(fragment);
  return isUnchanged ? `#${fragment}` : `#/properties/result${fragment}`;
}

/** Rewrite one schema's own keywords in draft 2020-12, which Claude requires. */
function toPortable({ $schema: _draft, $recursiveAnchor: _anchor, $recursiveRef, ...schema }: Schema): Schema {
  if ($recursiveRef) schema.$ref = $recursiveRef;
  if (typeof schema.$ref === "string") {
    schema.$ref = schema.$ref
      .replace(/\/items(?=\/\d+(\/|$))/g, "/prefixItems")
      .replace(/(?<!\/(properties|\$defs|definitions))\/additionalItems(?=\/|$)/g, "/items");
  }
  if (typeof schema.$id === "string" && /^#./.test(schema.$id)) {
    schema.$anchor = schema.$id.slice(1);
    delete schema.$id;
  }
  for (const [flag, bound] of Object.entries({ exclusiveMinimum: "minimum", exclusiveMaximum: "maximum" })) {
    if (schema[flag] === true) schema[flag] = schema[bound];
    else if (schema[flag] === false) delete schema[flag];
  }
  return withPortableItems(schema);
}

/** List a tuple's items under `prefixItems`, and give every list an object as its `items`, which OpenAI requires. */
function withPortableItems({ additionalItems, ...schema }: Schema): Schema {
  const isOldTuple = Array.isArray(schema.items);
  if (!isOldTuple && ![schema.type].flat().includes("array")) return schema;
  if (isOldTuple) [schema.prefixItems, schema.items] = [schema.items, additionalItems];
  if (schema.items === false) {
    const listed = Array.isArray(schema.prefixItems) ? schema.prefixItems.length : 0;
    schema.maxItems = Math.min(listed, Number(schema.maxItems ?? listed));
  }
  return { ...schema, items: isObject(schema.items) ? schema.items : {} };
}

/** Apply `change` to a schema and to each schema in it, innermost first, but to none in a part that `isSkipped`. */
function rewriteSchemas(node: unknown, change: (schema: Schema) => Schema, isSkipped = (_: Schema) => false): unknown {
  const rewrite = (child: unknown) => rewriteSchemas(child, change, isSkipped);
  if (Array.isArray(node)) return node.map(rewrite);
  if (!isObject(node) || isSkipped(node)) return node;
  return change(
    mapValues(node, (value, keyword) => {
      if (MAP_KEYS.has(keyword) && isObject(value)) return mapValues(value, rewrite);
      return DATA_KEYS.has(keyword) ? value : rewrite(value);
    }),
  );
}

function mapValues(object: Schema, change: (value: unknown, key: string) => unknown): Schema {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}
