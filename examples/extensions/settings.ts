/** An extension with settings of its own: `{ "extensionSettings": { "reports": { "language": "Dutch" } } }`. */

import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension, type WorkflowExtensionSettings } from "pi-extensible-workflows";

export default function (pi: ExtensionAPI): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "The language of reports",
    validateSettings({ reports }) {
      if (reports && typeof reports.language !== "string") throw new Error("reports.language must be text.");
    },
  });

  // Only an agent's session starts with settings. They are that agent's own, which its role or its call may change.
  let language: string | undefined;
  pi.on("session_start", (event) => {
    language = (event as { settings?: WorkflowExtensionSettings }).settings?.reports?.language;
  });
  pi.on("before_agent_start", ({ systemPrompt }) =>
    language ? { systemPrompt: `${systemPrompt}\n\nWrite your report in ${language}.` } : undefined,
  );
}
