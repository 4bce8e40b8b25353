/** Attempt actions. They join an agent's own in `/workflow` and `/subagents`. */

import { appendFile } from "node:fs/promises";
import { join } from "node:path";
import { getAgentDir } from "@earendil-works/pi-coding-agent";
import { registerWorkflowExtension, type StandaloneAgentAttemptActionContext } from "pi-extensible-workflows";

/** What workflows' agents and subagents have in common. */
type Context = Omit<StandaloneAgentAttemptActionContext, "agent"> & { agent: { name: string } };

const isAtWork = ({ liveSession }: Context) => liveSession !== undefined;

async function wrapUp({ agent, liveSession, ui }: Context): Promise<void> {
  if (!(await ui.confirm(`Have ${agent.name} wrap up?`, "It will answer with what it has."))) return;
  await liveSession?.steer("Stop here, and submit what you have.");
  ui.notify(`${agent.name} has been told to wrap up.`);
}

async function rate({ agent, attempt, ui }: Context): Promise<void> {
  const verdict = await ui.select(`How did ${agent.name} do?`, ["Well", "Badly"]);
  const reason = verdict && (await ui.input("Why?"));
  if (reason === undefined) return;
  const rating = { agent: agent.name, model: attempt.setup.model.model, verdict, reason };
  await appendFile(join(getAgentDir(), "ratings.jsonl"), `${JSON.stringify(rating)}\n`);
  ui.notify("The rating is saved.");
}

export default function (): void {
  registerWorkflowExtension({
    version: "1.0.0",
    headline: "Hurry and rate agents",
    agentAttemptActions: {
      wrapUp: { label: "Wrap up…", visible: isAtWork, run: wrapUp, visibleStandalone: isAtWork, runStandalone: wrapUp },
      rate: {
        label: "Rate its work…",
        visible: ({ agent }) => agent.state === "completed",
        run: rate,
        visibleStandalone: ({ agent }) => agent.state === "completed",
        runStandalone: rate,
      },
    },
  });
}
