/** Holds up an event while the project has a file of its name, and writes there that it does. */

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function sluggish(pi: ExtensionAPI): void {
  for (const event of ["session_start", "session_shutdown", "input"]) {
    pi.on(event as "session_start", async () => {
      if (existsSync(event)) writeFileSync(event, "held");
      while (existsSync(event)) await sleep(20);
    });
  }
}
