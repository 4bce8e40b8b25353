import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Has opinions on the settings",
    modelAliases: { chosen: { resolve: () => process.env.CHOSEN ?? "scripted/echo:off" } },
    validateSettings({ fussy }) {
      if (fussy) throw new Error("fussy takes no settings");
    },
  });
}
