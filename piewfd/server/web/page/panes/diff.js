/** Renders a patch file by file, with line numbers. Every file is listed, and a long diff is drawn on demand. */

/** @import { Diff, FileChange, WorktreeDiff } from "../types.d.ts" */
/** @import { DiffLine } from "../data/patch.js" */
import { h } from "../base/dom.js";
import { count, whole } from "../base/formats.mjs";
import { revealedLine } from "../base/text.js";
import { fileDiffs } from "../data/patch.js";
import { call, REPORT, RpcError } from "../data/source.js";

const LINES_AT_FIRST = 3000;
/** A longer file starts folded, so that a lock file leaves room for the others. */
const LONGEST_OPEN_FILE = 1000;
const LINES_PER_CLICK = 5000;
/** The browser lays out only the blocks that are in view. */
const LINES_PER_BLOCK = 200;

/**
 * Fetches a node's diff. Of one that is too large it gives the files, with a note that says so.
 * @param {string} runId
 * @param {string | undefined} node
 * @returns {Promise<Diff>}
 */
export async function fetchDiff(runId, node) {
  try {
    return await call("diff", { runId, node });
  } catch (error) {
    if (REPORT || !(error instanceof RpcError && error.code === "RPC_LIMIT_EXCEEDED")) throw error;
    const { worktrees, notes = [] } = await call("diff", { runId, node, stat: true });
    return { worktrees, notes: [error.message, ...notes] };
  }
}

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
    h("p.sum", title && h("strong", revealedLine(title)), totals),
    notes.map((note) => h("p.note", revealedLine(note))),
    worktrees.flatMap((each) => [worktrees.length > 1 && h("h3", revealedLine(each.branch)), ...fileViews(each, room)]),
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
function fileViews(worktree, room) {
  return fileDiffs(worktree).map(({ file, marks, lines }) => {
    const shown = lines.length <= Math.min(room.lines, LONGEST_OPEN_FILE) ? lines.length : 0;
    room.lines -= shown;
    const heading = h(
      "header",
      h("span", revealedLine(file.oldPath ? `${file.oldPath} → ${file.path}` : file.path)),
      marks.length > 0 && h("em", marks.join(", ")),
      file.binary ? "binary" : lineCounts([file]),
    );
    const last = lines.findLast(({ kind }) => kind !== "hunk");
    const style = `--digits: ${String(Math.max(last?.before ?? 0, last?.after ?? 0, 100)).length}`;
    return h("section.file", { style }, heading, lineViews(lines, 0, shown));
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
      h(`div.line.${kind}`, h("i", before?.toString()), h("i", after?.toString()), h("span", revealedLine(text))),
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
