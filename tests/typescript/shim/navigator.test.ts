import assert from "node:assert/strict";
import { test } from "node:test";
import { formatLimit, parseLimit } from "../../../client/pi/src/navigator/editors.ts";
import { Cursor, Viewport } from "../../../client/pi/src/navigator/scrolling.ts";

function cursorOn(letters: string) {
  const cursor = new Cursor<string>((letter) => letter);
  cursor.items = [...letters];
  const view = (height: number) => cursor.view(height, (each, selected) => (selected ? `[${each}]` : each)).join("");
  return { cursor, view };
}

test("the selection follows its item through a reordering, and falls back to a neighbour if the item goes", () => {
  const { cursor } = cursorOn("abc");
  cursor.move("down");
  cursor.items = [..."xcab"];
  assert.equal(cursor.item, "b");
  cursor.items = [..."xca"];
  assert.equal(cursor.item, "a");
});

test("a list scrolls by pages, stops at its ends, and shows its position only if it overflows", () => {
  const { cursor, view } = cursorOn("abcdefgh");
  cursor.move("up");
  assert.equal(view(3), "[a]bc");
  cursor.move("pageDown");
  assert.deepEqual([view(3), cursor.position], ["bc[d]", "4/8"]);
  cursor.move("last");
  assert.equal(view(3), "fg[h]");
  assert.deepEqual([view(8), cursor.position], ["abcdefg[h]", ""]);
});

test("a tall list keeps two rows visible beyond the selection", () => {
  const { cursor, view } = cursorOn("abcdefghijkl");
  cursor.select("g");
  assert.equal(view(7), "cdef[g]hi");
});

test("a viewport follows a growing text until it is scrolled back, and again once it is at the end", () => {
  const viewport = new Viewport(true);
  const view = (text: string) => viewport.view([...text], 2).join("");
  assert.deepEqual([view("abc"), view("abcd")], ["bc", "cd"]);
  viewport.move("up");
  assert.deepEqual([view("abcde"), viewport.position], ["bc", "2–3/5"]);
  viewport.move("pageDown");
  assert.equal(view("abcdefg"), "fg");
});

test("a limit is read with its unit, and written back in the largest unit that divides it", () => {
  for (const [dimension, typed, amount, written] of [
    ["tokens", "120,000", 120_000, "120k"],
    ["tokens", "2m", 2_000_000, "2M"],
    ["tokens", "0", 0, "0"],
    ["costUsd", "$.50", 0.5, "0.5"],
    ["durationMs", "1.5h", 5_400_000, "90m"],
  ] as const) {
    assert.deepEqual([parseLimit(dimension, typed), formatLimit(dimension, amount)], [amount, written]);
  }
});

test("only the word none removes a limit, and an ambiguous amount is rejected", () => {
  assert.equal(parseLimit("tokens", "None"), null);
  for (const typed of ["", "-1", "1,5", "5h"]) assert.throws(() => parseLimit("tokens", typed), /Write an amount/);
  assert.throws(() => parseLimit("durationMs", "90"), /90s, 20m or 1.5h/);
});
