/** What the shim tells a person unasked, as Pi starts. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { announceRelease } from "./changelog.ts";
import { warnOfRival } from "./rival.ts";

export function registerNotices(pi: ExtensionAPI): void {
  warnOfRival(pi);
  pi.on("session_start", (_, ctx) => {
    // Pi does not wait for it. A notice that is lost, or shown again, is no reason to trouble anyone.
    if (ctx.hasUI) announceRelease(ctx).catch(() => {});
  });
}
