/** Tells a person that this Pi has only a copy of an agent's session. */

import { rmSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { blockSessionSwitching, showStatus } from "./conversation/terminal.ts";

export default function inspection(pi: ExtensionAPI): void {
  blockSessionSwitching(pi);
  pi.on("session_start", (_, { ui }) =>
    showStatus(ui, `A copy of ${process.env.PIEWF_COPY_OF}`, "Nothing here reaches the run. /quit discards it."),
  );
  pi.on("session_shutdown", ({ reason }, { sessionManager }) => {
    const copy = sessionManager.getSessionFile();
    // Delete the copy before Pi exits, or Pi would print how to resume it.
    if (reason === "quit" && copy) rmSync(copy, { force: true });
  });
}
