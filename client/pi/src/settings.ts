/** The global settings that concern Pi alone. The daemon judges the file, and reports its faults at a launch. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { getAgentDir } from "@earendil-works/pi-coding-agent";

export interface Settings {
  backgroundWidget: boolean;
  codemodeTools: "all" | "read-only" | "none";
}

export function readSettings(): Settings {
  try {
    const path = join(getAgentDir(), "pi-extensible-workflows", "settings.json");
    const bytes = readFileSync(path);
    const text = new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes); // less its BOM
    const { backgroundWidget, codemodeTools = "all" } = JSON.parse(text);
    return { backgroundWidget: backgroundWidget !== false, codemodeTools };
  } catch {
    return { backgroundWidget: true, codemodeTools: "all" };
  }
}
