/** How the Pi extension lays out a diff, for a person and for the model. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { visibleWidth } from "@earendil-works/pi-tui";
import { diffText, drawDiff } from "../../../client/pi/src/draw/diff.ts";
import { hardWrapped, NO_COLOR, revealed } from "../../../client/pi/src/draw/text.ts";
import type { Diff, FileChange } from "../../../client/pi/src/protocol.ts";
import { page } from "../../../client/pi/src/tools/worktrees.ts";

function diffOf(files: FileChange[], ...lines: string[]): Diff {
  const patchBase64 = Buffer.from(`${lines.join("\n")}\n`).toString("base64");
  return { worktrees: [{ name: "w", branch: "b", base: "1", tip: "2", files, patchBase64 }] };
}

test("a line is coloured by its place in the patch, whatever it says, and a link's two halves share a title", () => {
  const files = ["a", "b"].map((path) => ({ path, added: 1, removed: 1 }));
  const diff = diffOf(
    files,
    ...["diff --git a/a b/a", "deleted file mode 100644", "--- a/a", "+++ /dev/null", "@@ -1 +0,0 @@", "--- a/x"],
    ...["diff --git a/a b/a", "new file mode 120000", "@@ -0,0 +1 @@", "+diff --git a/x b/x"],
    ...["diff --git a/b b/b", "index 1..2", "GIT binary patch", "literal 2", "JcmZQz1ONa700IC2"],
  );
  const { lines, fileStarts } = drawDiff(diff, { ...NO_COLOR, fg: (colour, text) => `${colour} ${text}` }, 80);
  assert.deepEqual(
    fileStarts.map((start) => lines[start]),
    ["a", "a", "b"].map((path) => `mdHeading ${path}  +1 -1`),
  );
  assert.deepEqual(
    lines.filter((line) => line.startsWith("toolDiff")),
    ["toolDiffRemoved --- a/x", "toolDiffAdded +diff --git a/x b/x"],
  );
  assert.doesNotMatch(diffText(diff), /literal|index/);
});

test("an invisible character is shown, unless it joins an emoji", () => {
  assert.equal(revealed("a\u200bb\u{e0041} 👩‍👩‍👧"), "a<U+200B>b<U+E0041> 👩‍👩‍👧");
});

test("wrapping loses no character and fits the width", () => {
  const line = "  a  漢字 👩‍👩‍👧 ❤️ é ".repeat(20);
  for (const width of [2, 7, 80]) {
    const rows = hardWrapped(line, width);
    assert.equal(rows.join(""), line);
    assert.ok(rows.every((row) => visibleWidth(row) <= width));
  }
});

test("the model's pages are bounded and add up to the whole text, even through one huge line", () => {
  const text = `${"+line\n".repeat(9000)}+${"😀".repeat(30_000)}\n-end`;
  const pages: string[] = [];
  for (let offset: string | undefined = "0"; offset; ) {
    const [shown = "", next]: string[] = page(text, Number(offset), String).split(/\n\[\d+ more characters: (\d+)\]$/);
    assert.ok(shown.length <= 24_000 && shown.isWellFormed());
    pages.push(shown);
    offset = next;
  }
  assert.equal(pages.join(""), text);
});
