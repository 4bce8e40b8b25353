/** All that the shim draws. The navigator is loaded when it is first opened. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { hasEnded } from "../states.ts";
import { renderers, renderMessage, renderReceipt } from "./conversation.ts";
import { showWidget } from "./widget.ts";

const RECEIPT = "workflow-receipt";

const COMMANDS = {
  workflow: "See and control this session's workflow runs",
  subagents: "See and control this session's subagents",
};

export type Command = keyof typeof COMMANDS;

export function registerDrawing(pi: ExtensionAPI, session: () => Session, settings: { backgroundWidget: boolean }) {
  pi.registerMessageRenderer("workflow", renderMessage);
  pi.registerEntryRenderer(RECEIPT, renderReceipt);
  for (const [command, description] of Object.entries(COMMANDS)) {
    pi.registerCommand(command, {
      description,
      async handler(args) {
        const { navigate } = await import("../navigator/index.ts");
        await navigate(pi, session(), command as Command, args);
      },
    });
  }

  function start(session: Session): void {
    if (!settings.backgroundWidget || !session.ctx.hasUI) return;
    showWidget(session);
    session.on("session.progress", ({ tree }) => {
      const { runId, state } = tree.run;
      if (!hasEnded(state) || tree.foreground || session.isAwaited(runId)) return;
      if (!hasReceipt(session, runId)) pi.appendEntry(RECEIPT, tree);
    });
  }

  return { start, renderers };
}

/** The session's own file is the memory, so neither a reload nor a reconnection gives a second one. */
function hasReceipt(session: Session, runId: string): boolean {
  return session.ctx.sessionManager
    .getEntries()
    .some(
      (entry) => entry.type === "custom" && entry.customType === RECEIPT && (entry.data as Tree).run.runId === runId,
    );
}
