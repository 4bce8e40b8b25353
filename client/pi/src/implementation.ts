/** Everything that `index.ts` loads lazily. The navigator is loaded later still, when it is first opened. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { keepReceipts } from "./draw/receipts.ts";
import { showWidget } from "./draw/widget.ts";
import { LiveSession } from "./live-session.ts";
import { announceRelease } from "./notices/changelog.ts";
import type { StartupState } from "./session.ts";
import type { Command } from "./tools/declarations.ts";

export { renderCall, renderMessage, renderReceipt, renderResult } from "./draw/conversation.ts";
export { execute } from "./tools/index.ts";

/** Creates the session object, and starts the widget and the release notice if there is a UI. */
export function openSession(pi: ExtensionAPI, startup: StartupState, hasWidget: boolean): LiveSession {
  const { ctx } = startup;
  const session = new LiveSession(pi, startup);
  if (ctx.hasUI && hasWidget) {
    showWidget(session);
    keepReceipts(pi, session);
  }
  // A notice that is lost or repeated is not worth an error message.
  if (ctx.hasUI) announceRelease(ctx).catch(() => {});
  return session;
}

export async function navigate(pi: ExtensionAPI, session: LiveSession, command: Command, args: string): Promise<void> {
  await (await import("./navigator/index.ts")).navigate(pi, session, command, args);
}
