/** Holds a prompt back, at the point where Pi drops an abort, until the file `go` exists. */

import { existsSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.on("input", async () => {
    writeFileSync("dawdling", "");
    while (!existsSync("go")) await setTimeout(5);
  });
}
