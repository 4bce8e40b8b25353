/** Lends an `import` that is Pi's own: it compiles TypeScript, supplies Pi's packages, and has seen no module yet. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function importer(pi: ExtensionAPI): void {
  pi.events.emit("importer", (file: string) => import(file));
}
