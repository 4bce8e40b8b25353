/**
 * Shows this version's section of the changelog, once.
 *
 * Pi's own notice is turned off in package.json, because it shows nothing after a first install or outside the TUI.
 */

import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { VERSION } from "../protocol.ts";

export async function announceRelease(ctx: ExtensionContext): Promise<void> {
  const marker = join(getAgentDir(), "piewf", "announced-version");
  if ((await readFile(marker, "utf8").catch(() => "")) === VERSION) return;
  const notes = notesOf(VERSION, await readFile(new URL("../../CHANGELOG.md", import.meta.url), "utf8"));
  if (!notes) return;
  ctx.ui.notify(`New in piewf ${VERSION}\n${notes}`, "info");
  await mkdir(dirname(marker), { recursive: true });
  await writeFile(marker, VERSION);
}

function notesOf(version: string, changelog: string): string | undefined {
  const section = changelog.split(/^## /m).find((text) => text.split(/\s/, 1)[0] === version);
  return section?.replace(/.*/, "").trim();
}
