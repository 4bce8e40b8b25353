/** Parses a worktree's patch into each file's numbered lines, and the marks that its header amounts to. */

/** @import { FileChange, WorktreeDiff } from "../types.d.ts" */

/** @typedef {{kind: string, before?: number, after?: number, text: string}} DiffLine */
/** @typedef {{file: FileChange, marks: string[], lines: DiffLine[]}} FileDiff */

const PLAIN_MODE = "100644";

/** @type {Record<string, string>} */
const MODE_NAMES = { [PLAIN_MODE]: "file", 100755: "executable", 120000: "symlink", 160000: "submodule" };

/**
 * Returns every file of a diff. If the diff has no patch, they have no lines.
 * @param {WorktreeDiff} worktree
 * @returns {FileDiff[]}
 */
export function fileDiffs({ files, patchBase64 = "" }) {
  const text = new TextDecoder().decode(Uint8Array.from(atob(patchBase64), (byte) => byte.charCodeAt(0)));
  const sections = text
    .replace(/\n$/, "")
    .split(/\n(?=diff --git )/)
    .map((section) => section.split("\n"));
  // A file that became a link has two sections with the same heading.
  const byFile = [...Map.groupBy(sections, ([heading]) => heading).values()];
  return files.map((file, index) => {
    const parts = (byFile[index] ?? []).map(headAndHunks);
    const lines = parts.flatMap(({ hunks }) => numberedLines(hunks));
    const marks = parts.flatMap(({ head }) => modeMarks(head));
    if (!isCrlf(lines)) return { file, marks, lines };
    const bare = lines.map((line) => ({ ...line, text: line.text.replace(/\r$/, "") }));
    return { file, marks: [...marks, "CRLF"], lines: bare };
  });
}

/** @param {string[]} section */
function headAndHunks(section) {
  const start = section.findIndex((text) => text.startsWith("@@"));
  return start < 0 ? { head: section, hunks: [] } : { head: section.slice(0, start), hunks: section.slice(start) };
}

/**
 * Says whether a file is new or deleted, whether its mode changes, and what it is unless it is a plain file.
 * @param {string[]} head
 */
function modeMarks(head) {
  const [created, deleted, before, after, same] = [
    "new file mode ",
    "deleted file mode ",
    "old mode ",
    "new mode ",
    "index ",
  ].map(
    (start) =>
      MODE_NAMES[
        head
          .find((text) => text.startsWith(start))
          ?.split(" ")
          .at(-1) ?? ""
      ],
  );
  if (created) return [`new ${created}`];
  if (deleted) return [`deleted ${deleted}`];
  if (before) return [`${before} → ${after}`];
  return same && same !== MODE_NAMES[PLAIN_MODE] ? [same] : [];
}

/**
 * Tells whether all the lines end in CRLF. If only some do, that is a change or a mix, which a reviewer must see.
 * @param {DiffLine[]} lines
 */
function isCrlf(lines) {
  // A backslash line says that the one before it has no newline.
  const ended = lines.filter(({ kind }, index) => kind !== "hunk" && !lines[index + 1]?.text.startsWith("\\"));
  return ended.length > 0 && ended.every(({ text }) => text.endsWith("\r"));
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
