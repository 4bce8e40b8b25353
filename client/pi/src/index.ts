/** The Pi extension: it forwards tool calls to the piewfd daemon, and draws and delivers what comes back. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerDrawing } from "./draw/index.ts";
import { LiveSession } from "./live-session.ts";
import { registerNotices } from "./notices/index.ts";
import { readSettings } from "./settings.ts";
import { register } from "./tools/define.ts";
import { SUBAGENT_TOOLS } from "./tools/subagents.ts";
import { WORKFLOW_TOOLS } from "./tools/workflows.ts";

export default function piewf(pi: ExtensionAPI): void {
  let session: LiveSession | undefined;
  let attended = Promise.resolve();

  function current(): LiveSession {
    if (!session) throw new Error("Workflows need a session that has started.");
    return session;
  }

  const settings = readSettings();
  const drawing = registerDrawing(pi, current, settings);
  register(pi, [...WORKFLOW_TOOLS, ...SUBAGENT_TOOLS], current, settings, drawing.renderers);
  registerNotices(pi);

  pi.on("session_start", (_, ctx) => {
    session?.close();
    session = new LiveSession(pi, ctx);
    drawing.start(session);
    attended = session.attend();
  });

  pi.on("before_agent_start", async (_, ctx) => {
    // A reopened session that is prompted once and exits has only this chance to hear its news in time.
    if (!ctx.hasUI && ctx.sessionManager.getEntries().some(({ type }) => type === "message")) {
      await attended;
      await session?.inbox.caughtUp();
    }
    session?.inbox.deliver({ mayStartTurn: false });
  });
  pi.on("message_start", () => session?.inbox.acknowledge());
  pi.on("turn_end", () => session?.inbox.turnEnded());
  pi.on("agent_settled", ({ aborted }) => {
    session?.foreground.settled();
    session?.inbox.deliver({ mayStartTurn: !aborted });
  });

  pi.on("session_shutdown", () => {
    session?.inbox.acknowledge();
    session?.close();
    session = undefined;
  });
}
