/** Lays out a run's diff for reading: a list of each worktree's files, and then their patches. */

import type { ThemeColor } from "@earendil-works/pi-coding-agent";
import type { Diff, FileChange, WorktreeDiff } from "../protocol.ts";
import { count, whole } from "./formats.mjs";
import { hardWrapped, type Paint, revealed } from "./text.ts";

type Kind = "summary" | "file" | "note" | "hunk" | "added" | "removed" | "context";
type Line = [kind: Kind, text: string];

const COLOURS: Record<Kind, ThemeColor> = {
  summary: "text",
  file: "mdHeading",
  note: "muted",
  hunk: "accent",
  added: "toolDiffAdded",
  removed: "toolDiffRemoved",
  context: "toolDiffContext",
};

/** The only lines of a file's header that say more than its title does. */
const MODE_LINE = /^(new file|deleted file|old|new) mode /;

/** A diff drawn at one width. `fileStarts` has the index of each file's title. */
export interface DrawnDiff {
  lines: string[];
  fileStarts: number[];
}

/** Colours and wraps a diff. Its control characters are shown, since a reviewer must see all that would land. */
export function drawDiff(diff: Diff, paint: Paint, width: number): DrawnDiff {
  const drawn: DrawnDiff = { lines: [], fileStarts: [] };
  for (const [kind, text] of linesOf(diff)) {
    if (kind === "file") drawn.fileStarts.push(drawn.lines.length);
    for (const [index, row] of hardWrapped(revealed(text), width - 1).entries()) {
      // A row that continues a line is marked, so that its text cannot pass for a sign.
      drawn.lines.push((index ? paint.fg("dim", "↳") : "") + paint.fg(COLOURS[kind], row));
    }
  }
  return drawn;
}

/** Returns a diff as uncoloured text, with its control characters shown. */
export function diffText(diff: Diff): string {
  return Array.from(linesOf(diff), ([, text]) => revealed(text, "\t")).join("\n");
}

/** Totals a worktree's changes: `2 files, +30 -4`. */
export function changeSummary(files: FileChange[]): string {
  const sum = (side: "added" | "removed") => files.reduce((total, file) => total + file[side], 0);
  return `${count(files.length, "file")}, ${lineCounts({ added: sum("added"), removed: sum("removed") })}`;
}

function lineCounts({ added, removed, binary }: Omit<FileChange, "path">): string {
  return binary ? "binary" : `+${whole(added)} -${whole(removed)}`;
}

function fileTitle(file: FileChange): string {
  return `${file.oldPath ? `${file.oldPath} → ` : ""}${file.path}  ${lineCounts(file)}`;
}

function* linesOf({ worktrees, notes = [] }: Diff): Generator<Line> {
  for (const note of notes) yield ["note", note];
  if (!worktrees.length && !notes.length) yield ["note", "Nothing has changed."];
  for (const { name, files } of worktrees) {
    yield ["summary", `@${name}: ${changeSummary(files)}`];
    for (const file of files) yield ["note", `  ${fileTitle(file)}`];
  }
  for (const worktree of worktrees) yield* patchLines(worktree, worktrees.length > 1 ? `@${worktree.name}: ` : "");
}

/** Yields a patch with a title in place of each file's header, in which git quotes names. Binary data is left out. */
function* patchLines({ files, patchBase64 = "" }: WorktreeDiff, prefix: string): Generator<Line> {
  const titles = new Map<string, string>(); // A file that becomes a link has the same header twice.
  let isInHunk = false;
  for (const line of Buffer.from(patchBase64, "base64").toString().split("\n")) {
    if (line.startsWith("diff --git ")) {
      const file = files[titles.size];
      if (!titles.has(line)) titles.set(line, file ? fileTitle(file) : line);
      isInHunk = false;
      yield ["note", ""];
      yield ["file", prefix + titles.get(line)];
    } else if (line.startsWith("@@ ")) {
      isInHunk = true;
      yield ["hunk", line];
    } else if (isInHunk && line) yield [line[0] === "+" ? "added" : line[0] === "-" ? "removed" : "context", line];
    else if (MODE_LINE.test(line)) yield ["note", line];
  }
}
