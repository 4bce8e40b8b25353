/** An extension that hands out Pi's `import`, which compiles TypeScript, finds Pi's packages, and starts uncached. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function importer(pi: ExtensionAPI): void {
  pi.events.emit("importer", (file: string) => import(file));
}
