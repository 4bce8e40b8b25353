/** A patch, file by file, with line numbers. */

/** @import { Diff, WorktreeDiff } from "../types.d.ts" */
import { h } from "../base/dom.js";
import { whole } from "../base/format.js";

const MOST_DIFF_LINES = 5000;

/** @param {Diff} diff */
export function diffView({ worktrees, notes = [] }) {
  const room = { lines: MOST_DIFF_LINES };
  return h(
    "div.diff",
    {},
    notes.map((note) => h("p.quiet", {}, note)),
    !worktrees.length && h("p.quiet", {}, "No changes."),
    worktrees.flatMap((each) => [worktrees.length > 1 && h("h3", {}, each.branch), ...fileViews(each, room)]),
    room.lines < 0 && h("p.quiet", {}, "The rest is too long for a page. piewfctl diff has it all."),
  );
}

/**
 * @param {WorktreeDiff} worktree
 * @param {{lines: number}} room How many more may be drawn.
 */
function fileViews({ files, patchBase64 = "" }, room) {
  const patch = new TextDecoder().decode(Uint8Array.from(atob(patchBase64), (byte) => byte.charCodeAt(0)));
  const sections = patch.split(/(?:^|\n)(?=diff --git )/).filter(Boolean);
  return sections.flatMap((section, index) => {
    if (room.lines < 0) return [];
    const lines = section.replace(/\n$/, "").split("\n");
    // A file that became a link has two sections, and then only their own headings can be trusted.
    const file = files.length === sections.length ? files[index] : undefined;
    const start = lines.findIndex((line) => line.startsWith("@@"));
    const hunks = start < 0 ? [] : lines.slice(start);
    const body = lineViews(hunks.slice(0, room.lines));
    room.lines -= hunks.length + 1;
    const counts = file &&
      !file.binary && [h("ins", {}, `+${whole(file.added)}`), h("del", {}, `−${whole(file.removed)}`)];
    const heading = h("header", {}, h("span", {}, file?.path ?? lines[0]), counts, file?.binary && "binary");
    return [h("section.file", {}, heading, body)];
  });
}

/** @param {string[]} lines */
function lineViews(lines) {
  let [before, after] = [0, 0];
  return lines.map((line) => {
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    const kind = { "+": "added", "-": "removed", " ": "same" }[line.charAt(0)];
    const numbers = [kind && kind !== "added" && String(before++), kind && kind !== "removed" && String(after++)];
    return h(
      `div.line.${kind ?? "hunk"}`,
      {},
      numbers.map((number) => h("i", {}, number)),
      h("span", {}, line),
    );
  });
}
