/** Everything that `index.ts` loads lazily. The navigator is loaded later still, when it is first opened. */

import { mkdir, readFile, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type ExtensionAPI, type ExtensionContext, getAgentDir } from "@earendil-works/pi-coding-agent";
import { showWidget } from "./draw/widget.ts";
import { LiveSession } from "./live-session.ts";
import { VERSION } from "./protocol.ts";
import type { StartupState } from "./session.ts";
import type { Command } from "./tools/declarations.ts";

export { renderCall, renderMessage, renderReceipt, renderResult } from "./draw/conversation.ts";
export { execute } from "./tools/handlers.ts";

/** Creates the session object, and starts the widget and the release notice if there is a UI. */
export function openSession(pi: ExtensionAPI, startup: StartupState, hasWidget: boolean): LiveSession {
  const { ctx } = startup;
  const session = new LiveSession(pi, startup);
  if (ctx.hasUI && hasWidget) showWidget(session);
  // A notice that is lost or repeated is not worth an error message.
  if (ctx.hasUI) announceRelease(ctx).catch(() => {});
  return session;
}

export async function navigate(session: LiveSession, command: Command, args: string): Promise<void> {
  await (await import("./navigator/index.ts")).navigate(session, command, args);
}

/** Shows this version's changelog once. Pi's own notice is off: it skips first installs, and needs the TUI. */
async function announceRelease(ctx: ExtensionContext): Promise<void> {
  const marker = join(getAgentDir(), "piewf", "announced-version");
  if ((await readFile(marker, "utf8").catch(() => "")) === VERSION) return;
  const changelog = await readFile(new URL("../CHANGELOG.md", import.meta.url), "utf8");
  const section = changelog.split(/^## /m).find((text) => text.split(/\s/, 1)[0] === VERSION);
  const notes = section?.replace(/.*/, "").trim();
  if (!notes) return;
  ctx.ui.notify(`New in piewf ${VERSION}\n${notes}`, "info");
  await mkdir(dirname(marker), { recursive: true });
  await writeFile(marker, VERSION);
}
