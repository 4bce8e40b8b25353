/** A setup hook that takes from an agent what its option `confine` names. */

import { registerWorkflowExtension } from "pi-extensible-workflows";

export default function () {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Confinement",
    agentSetupHooks: {
      confine: {
        setup({ options: { confine }, sessionInput }) {
          if (!confine) return;
          sessionInput.tools = sessionInput.tools.filter((name) => !confine.tools?.includes(name));
          sessionInput.resourcePolicy?.effective.skills.push(...(confine.skills ?? []));
          sessionInput.resourcePolicy?.effective.extensions.push(...(confine.extensions ?? []));
        },
      },
    },
  });
}
