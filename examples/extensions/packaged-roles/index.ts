/** An extension that brings roles along. Scripts write `{ role: "historian" }`. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "A historian",
    roleDirectories: [new URL("./roles/", import.meta.url)],
  });
}
