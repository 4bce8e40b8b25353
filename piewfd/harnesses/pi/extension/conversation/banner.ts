/** What sets a Pi that shows an agent apart from a person's own. */

import { stripVTControlCharacters } from "node:util";
import type { ExtensionAPI, ExtensionContext } from "@earendil-works/pi-coding-agent";

export function showBanner(ui: ExtensionContext["ui"], heading: string, advice: string): void {
  const plain = stripVTControlCharacters(heading).replace(/\p{Cc}/gu, " ");
  ui.setWidget("piewf", [ui.theme.fg("accent", plain), ui.theme.fg("muted", advice)]);
}

export function stayInSession(pi: ExtensionAPI): void {
  const refuse = (_: unknown, { ui }: ExtensionContext) => {
    ui.notify("This Pi is for one agent's session. Use /quit to leave it.", "warning");
    return { cancel: true };
  };
  pi.on("session_before_switch", refuse);
  pi.on("session_before_fork", refuse);
}
