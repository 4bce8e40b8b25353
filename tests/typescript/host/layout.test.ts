/** The host's folders import in one direction, and its files form no cycle, even through types. */

import assert from "node:assert/strict";
import { globSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";

const ROOT = join(import.meta.dirname, "../../../piewfd/harnesses/pi/extension");

function importsOf(file: string): string[] {
  const found = readFileSync(join(ROOT, file), "utf8").matchAll(/ from "(\.[^"]+\.ts)"/g);
  return [...found].map(([, path = ""]) => join(dirname(file), path)).filter((path) => !path.startsWith(".."));
}

/** Remove the edges to nodes that import nothing, until only cycles and their importers are left. */
function withoutLeaves(edges: string[][]): string[][] {
  const left = edges.filter(([, to]) => edges.some(([from]) => from === to));
  return left.length === edges.length ? left : withoutLeaves(left);
}

const files = globSync("**/*.ts", { cwd: ROOT });
const edges = files.flatMap((file) => importsOf(file).map((imported) => [file, imported]));

test("no files import each other", () => {
  assert.ok(edges.length > 0);
  assert.deepEqual(withoutLeaves(edges), []);
});

test("no folders import each other", () => {
  const betweenFolders = edges.map((edge) => edge.map((file) => file.replace(/\/.*/, "")));

  assert.deepEqual(withoutLeaves(betweenFolders.filter(([from, to]) => from !== to)), []);
});
