import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { registerWorkflowExtension } from "pi-extensible-workflows";

const always = () => true;

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Actions for tests",
    agentAttemptActions: {
      describe: {
        label: "Describe",
        visible: always,
        run: ({ ui, signal, liveSession, prepared, ...records }) =>
          ui.notify(JSON.stringify({ ...records, live: liveSession?.getState().tools, prepared: prepared?.tools })),
        visibleStandalone: always,
        runStandalone: ({ ui, signal, liveSession, prepared, ...records }) => ui.notify(JSON.stringify(records)),
      },
      explode: { label: "Explode", visible: always, run: () => Promise.reject(new Error("Out of \x1b[31mfuse.")) },
      hidden: { label: "Hidden", visible: () => false, run() {} },
      linger: {
        label: "Linger",
        visible: always,
        async run({ run, ui, signal }) {
          const answer = await ui.input("Anything?");
          writeFileSync(join(run.cwd, "lingered"), `${answer} ${signal.aborted}`);
        },
      },
      moody: {
        label: "Moody",
        visible({ agent }) {
          if (agent.label === "cursed") throw new Error("Not this one.");
          return false;
        },
        run() {},
      },
    },
  });
}
