/** All that `index.ts` leaves until it is needed. The navigator is left until it is first opened. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { keepReceipts } from "./draw/receipts.ts";
import { showWidget } from "./draw/widget.ts";
import type { Command, Opening } from "./index.ts";
import { LiveSession } from "./live-session.ts";
import { announceRelease } from "./notices/changelog.ts";
import type { Settings } from "./settings.ts";

export { renderCall, renderMessage, renderReceipt, renderResult } from "./draw/conversation.ts";
export { execute } from "./tools/index.ts";

export function open(pi: ExtensionAPI, opening: Opening, settings: Settings): LiveSession {
  const { ctx } = opening;
  const session = new LiveSession(pi, opening);
  if (ctx.hasUI && settings.backgroundWidget) {
    showWidget(session);
    keepReceipts(pi, session);
  }
  // A notice that is lost, or shown again, is no reason to trouble anyone.
  if (ctx.hasUI) announceRelease(ctx).catch(() => {});
  return session;
}

export async function navigate(pi: ExtensionAPI, session: LiveSession, command: Command, args: string): Promise<void> {
  await (await import("./navigator/index.ts")).navigate(pi, session, command, args);
}
