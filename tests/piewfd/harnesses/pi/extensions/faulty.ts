/** A tool for each way in which an extension can go wrong. */

import { writeFileSync } from "node:fs";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const faults = {
  throw_later: () =>
    setTimeout(() => {
      throw new Error("thrown from a timer");
    }),
  reject_unheeded: () => Promise.reject(new Error("rejected in passing")),
  ignore_aborts: () => {},
  exit: () => {
    console.error(`giving up on ${process.env.SERVICE_TOKEN}`);
    process.exit(7);
  },
  spin: () => {
    writeFileSync("spinning", "");
    for (;;);
  },
};

export default function (pi: ExtensionAPI) {
  for (const [name, fault] of Object.entries(faults)) {
    pi.registerTool({
      name,
      label: name,
      description: name,
      parameters: { type: "object" },
      execute: () => new Promise<never>(() => void fault()),
    });
  }
}
