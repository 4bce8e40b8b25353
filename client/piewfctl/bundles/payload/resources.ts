/** A Pi extension that offers a bundle's skills, roles and model aliases. */

import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension, WorkflowError } from "pi-extensible-workflows";

type Manifest = { command: string; aliasTargets: Record<string, string> };

const beside = (name: string) => fileURLToPath(new URL(name, import.meta.url));

export default function (pi: ExtensionAPI): void {
  const { command, aliasTargets }: Manifest = JSON.parse(readFileSync(beside("../manifest.json"), "utf8").trim());
  const about = { version: "1.0.0", headline: `The bundle ${command}` };

  pi.on("resources_discover", () => ({ skillPaths: [beside("skills")] }));
  registerWorkflowExtension({ ...about, roleDirectories: [beside("roles")] });
  for (const [name, target] of Object.entries(aliasTargets)) {
    try {
      registerWorkflowExtension({ ...about, modelAliases: { [name]: { resolve: () => target } } });
    } catch (error) {
      // The bundled extension may have registered the same alias.
      if (!(error instanceof WorkflowError && error.code === "DUPLICATE_NAME")) throw error;
    }
  }
}
