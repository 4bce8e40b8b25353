/** Renders a patch file by file, with line numbers. Every file is listed, and a long diff is drawn on demand. */

/** @import { Diff, FileChange, WorktreeDiff } from "../types.d.ts" */
import { h } from "../base/dom.js";
import { count, whole } from "../base/formats.mjs";

const LINES_AT_FIRST = 3000;
/** A longer file starts folded, so that a lock file leaves room for the others. */
const LONGEST_OPEN_FILE = 1000;
const LINES_PER_CLICK = 5000;
/** The browser lays out only the blocks that are in view. */
const LINES_PER_BLOCK = 200;

/** @typedef {{kind: string, before?: number, after?: number, text: string}} DiffLine */

/**
 * @param {Diff} diff
 * @param {string} [title]
 */
export function diffView({ worktrees, notes = [] }, title) {
  const room = { lines: LINES_AT_FIRST };
  const files = worktrees.flatMap((each) => each.files);
  const totals = files.length ? [`${count(files.length, "file")} changed`, ...lineCounts(files)] : "No changes.";
  return h(
    "div.diff",
    h("p.sum", title && h("strong", title), totals),
    notes.map((note) => h("p.note", note)),
    worktrees.flatMap((each) => [worktrees.length > 1 && h("h3", each.branch), ...fileViews(each, room)]),
  );
}

/** @param {FileChange[]} files */
function lineCounts(files) {
  const sum = (/** @type {"added" | "removed"} */ side) => whole(files.reduce((total, each) => total + each[side], 0));
  return [h("ins", `+${sum("added")}`), h("del", `−${sum("removed")}`)];
}

/**
 * @param {WorktreeDiff} worktree
 * @param {{lines: number}} room How many more may be drawn at once.
 */
function fileViews({ files, patchBase64 = "" }, room) {
  const patch = new TextDecoder().decode(Uint8Array.from(atob(patchBase64), (byte) => byte.charCodeAt(0)));
  const sections = patch.split(/(?:^|\n)(?=diff --git )/).filter(Boolean);
  return sections.map((section, index) => {
    const texts = section.replace(/\n$/, "").split("\n");
    // A file that became a link has two sections, and then only their own headings can be trusted.
    const file = files.length === sections.length ? files[index] : undefined;
    const start = texts.findIndex((text) => text.startsWith("@@"));
    const lines = start < 0 ? [] : numberedLines(texts.slice(start));
    const shown = lines.length <= Math.min(room.lines, LONGEST_OPEN_FILE) ? lines.length : 0;
    room.lines -= shown;
    const name = file?.oldPath ? `${file.oldPath} → ${file.path}` : (file?.path ?? texts[0]);
    const heading = h("header", h("span", name), file && (file.binary ? "binary" : lineCounts([file])));
    const last = lines.findLast(({ kind }) => kind !== "hunk");
    const style = `--digits: ${String(Math.max(last?.before ?? 0, last?.after ?? 0, 100)).length}`;
    return h("section.file", { style }, heading, lineViews(lines, 0, shown));
  });
}

/**
 * @param {string[]} texts
 * @returns {DiffLine[]}
 */
function numberedLines(texts) {
  let [before, after] = [0, 0];
  return texts.map((text) => {
    if (text.startsWith("+")) return { kind: "added", after: after++, text };
    if (text.startsWith("-")) return { kind: "removed", before: before++, text };
    if (text.startsWith(" ")) return { kind: "same", before: before++, after: after++, text };
    const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
    if (hunk) [before, after] = [Number(hunk[1]), Number(hunk[2])];
    return { kind: "hunk", text };
  });
}

/**
 * Draws some of a file's lines, and a button that draws the next ones in its place.
 * @param {DiffLine[]} lines
 * @param {number} from
 * @param {number} to
 * @returns {HTMLElement[]}
 */
function lineViews(lines, from, to) {
  const drawn = lines
    .slice(from, to)
    .map(({ kind, before, after, text }) =>
      h(`div.line.${kind}`, h("i", before?.toString()), h("i", after?.toString()), h("span", text)),
    );
  const blocks = Map.groupBy(drawn, (_, index) => Math.floor(index / LINES_PER_BLOCK)).values();
  const views = Array.from(blocks, (block) => h("div.lines", { style: `--lines: ${block.length}` }, block));
  const left = lines.length - to;
  if (left <= 0) return views;
  const onclick = (/** @type {MouseEvent} */ { target }) =>
    /** @type {Element} */ (target).replaceWith(...lineViews(lines, to, to + LINES_PER_CLICK));
  const amount = left > LINES_PER_CLICK ? `${whole(LINES_PER_CLICK)} of ${count(left, "line")}` : count(left, "line");
  return [...views, h("button.more", { type: "button", onclick }, `Show ${amount}`)];
}
