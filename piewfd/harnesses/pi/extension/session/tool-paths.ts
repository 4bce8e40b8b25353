/** Finds the file that Pi's `write` or `edit` means by a path. Pi does not export its rules. */

import { lstatSync } from "node:fs";
import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";

/** Return the absolute path that the tool will change. `write` takes a path as written, and `edit` looks for it. */
export function resolveToolPath(tool: "write" | "edit", path: string, cwd: string): string {
  const written = decodeFileUrl(path);
  const absolute = (spelling: string) => resolve(cwd, spelling.replace(/^~(?=\/|$)/, homedir));
  const found = tool === "edit" ? spellingsOf(written).map(absolute).find(endsLookup) : undefined;
  return found ?? absolute(written);
}

function decodeFileUrl(path: string): string {
  try {
    return path.startsWith("file://") ? fileURLToPath(path) : path;
  } catch {
    return path; // The URL is malformed, which the tool itself will report.
  }
}

/** List the spellings that `edit` tries, in order: as written, as macOS names files, then both with plain spaces. */
function spellingsOf(path: string): string[] {
  return [path, path.replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ")].flatMap((base) => {
    const accents = [base, base.normalize("NFD")];
    const curly = accents.map((each) => each.replaceAll("'", "\u2019"));
    return [base, base.replace(/ ([AP]M\.)/gi, "\u202F$1"), ...accents, ...curly];
  });
}

/** Whether `edit` stops at this path, as it does at any entry, and at any error other than a missing one. */
function endsLookup(path: string): boolean {
  try {
    lstatSync(path);
    return true;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ENOENT";
  }
}
