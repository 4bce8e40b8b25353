/** The seven workflow tools. */

import { advised, responding, withTool } from "../delivery/wording.ts";
import type { AgentStatus, Obstacle } from "../protocol.ts";
import { hasEnded } from "../states.ts";
import { abridged } from "./abridging.ts";
import { type Answer, answer, type Handlers, type Invocation } from "./calling.ts";
import { workflowOutcome } from "./outcomes.ts";

export const WORKFLOW_TOOLS: Handlers<`workflow${string}`> = {
  async workflow(params, invocation) {
    const { session } = invocation;
    const started = await session.call("workflow", { ...params, wait: false, context: session.context() });
    return workflowOutcome(started.runId, invocation);
  },

  async workflow_status(params, { session, signal }) {
    const found = await session.call("status", { ...params, context: session.context() }, signal);
    const { cwd, createdAt, lastSeq, error, agents, waitingOn, ...rest } = found;
    const status = {
      ...rest,
      error: error && advised(error),
      waitingOn: waitingOn?.map((each) => ({ ...each, message: wayPast(found.runId, each), nextStep: undefined })),
      agents: agents.map(({ transcript, title, ...agent }) => agent),
    };
    return abridged(status, () => {
      const byState = Map.groupBy(status.agents, ({ state }) => state);
      const agentTally = Object.fromEntries([...byState].map(([state, { length }]) => [state, length]));
      return { ...status, agentTally, agents: status.agents.toSorted((a, b) => dullness(a.state) - dullness(b.state)) };
    });
  },

  async workflow_resume(params, invocation) {
    const { session } = invocation;
    const { runId, proposalId } = await session.call("resume", { ...params, wait: false, context: session.context() });
    if (!proposalId) return workflowOutcome(runId, invocation, {});
    return propose(runId, proposalId, { ...invocation, foreground: params.foreground }); // a proposal keeps no mode
  },

  async workflow_retry(params, invocation) {
    const { session } = invocation;
    const { runId, parentRunId } = await session.call("retry", { ...params, wait: false, context: session.context() });
    return workflowOutcome(runId, invocation, { parentRunId });
  },

  async workflow_respond(params, invocation) {
    const { session } = invocation;
    const responded = await session.call("respond", { ...params, context: session.context() });
    if (responded.reason !== "approved") return answer(responded);
    const { run } = await session.call("tree", { runId: params.runId, limit: 0 });
    return workflowOutcome(run.runId, invocation, responded);
  },

  async workflow_stop(params, { session, signal }) {
    return answer(await session.call("stop", { ...params, context: session.context() }, signal));
  },

  async workflow_catalog({ name }, { session, signal }) {
    const {
      functions,
      modelAliasEntries,
      settings,
      roles = [],
    } = await session.call("catalog", { context: session.context() }, signal);
    if (name === undefined) {
      const brief = functions.map(({ name, description, input }) => ({ name, description, input }));
      const described = roles.map(({ name, description }) => ({ name, description }));
      return answer({ functions: brief, modelAliasEntries, roles: described, settings });
    }
    const message = "No function, alias or role has that name. Call workflow_catalog({}) to list them.";
    const found = [...functions, ...modelAliasEntries, ...roles].find((entry) => entry.name === name);
    return answer(found ?? { error: { code: "NOT_FOUND", name, message } });
  },
};

/** Puts a raise before the person. If they leave it open, so does the answer. */
async function propose(runId: string, proposalId: string, invocation: Invocation): Promise<Answer> {
  const { session, signal } = invocation;
  const before = await session.call("tree", { runId, limit: 0 });
  const proposal = before.waitingOn?.find((obstacle) => obstacle.proposalId === proposalId);
  if (proposal && (await session.questions.isLeftToModel(before.run, proposal, signal))) {
    return answer({ runId, state: "awaiting_approval", proposalId });
  }
  const { run, budgetVersion } = await session.call("tree", { runId, limit: 0 });
  if (budgetVersion !== before.budgetVersion)
    return workflowOutcome(runId, invocation, { approved: true, reason: "approved" });
  return answer({
    runId,
    state: run.state,
    approved: false,
    reason: hasEnded(run.state) ? "proposal_not_pending" : "rejected",
  });
}

function dullness(state: AgentStatus["state"]): number {
  if (state === "failed") return 0;
  return hasEnded(state) || state === "queued" ? 2 : 1;
}

function wayPast(runId: string, obstacle: Obstacle): string {
  if (obstacle.name === undefined && obstacle.proposalId === undefined)
    return withTool(obstacle.message, obstacle.nextStep);
  return `It waits for the user's answer: ${responding(runId, obstacle)}`;
}
