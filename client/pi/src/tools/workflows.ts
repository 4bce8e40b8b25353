/** The seven workflow tools. */

import { advised, responding, withTool } from "../delivery/wording.ts";
import { obstacleText } from "../draw/card.ts";
import type { AgentStatus, Obstacle, Responded, Tree } from "../protocol.ts";
import { hasEnded, isAnswerable } from "../states.ts";
import { abridged } from "./abridge.ts";
import * as gists from "./gists.ts";
import { type Answer, answer, type Handlers, type Invocation } from "./invocation.ts";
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
      agents: agents.map(named),
    };
    return abridged(status, { gist: gists.ofRun(found, waitingOn) }, () => {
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
    if (responded.accepted && responded.reason !== "approved")
      return answer(responded, { gist: gists.ofAnswer(responded, params.text) });
    const tree = await session.call("tree", { runId: responded.retryRunId ?? params.runId, limit: 0 });
    if (!responded.accepted) return unanswered(responded, params.proposalId ?? params.name, tree);
    return workflowOutcome(tree.run.runId, { ...invocation, isRaised: true }, responded);
  },

  async workflow_stop(params, { session, signal }) {
    const stopped = await session.call("stop", { ...params, context: session.context() }, signal);
    return answer(stopped, { gist: gists.ofStop(stopped) });
  },

  async workflow_catalog({ name }, { session, signal }) {
    const catalog = await session.call("catalog", { context: session.context() }, signal);
    const { functions, modelAliasEntries, settings, roles = [], scripts } = catalog;
    if (name === undefined) {
      const brief = functions.map(({ name, description, input }) => ({ name, description, input }));
      const described = roles.map(({ name, description }) => ({ name, description }));
      return answer(
        { functions: brief, modelAliasEntries, roles: described, scripts, settings },
        { gist: gists.ofCatalog(catalog) },
      );
    }
    const message = "No function, alias or role has that name. Call workflow_catalog({}) to list them.";
    const found = [...functions, ...(scripts ?? []), ...modelAliasEntries, ...roles].find(
      (entry) => entry.name === name,
    );
    if (found) return answer(found, { gist: gists.ofEntry(found) });
    return answer({ error: { code: "NOT_FOUND", name, message } }, { gist: "There is nothing of that name." });
  },
};

/** Puts a raise before the person. If they leave it open, so does the answer. */
async function propose(runId: string, proposalId: string, invocation: Invocation): Promise<Answer> {
  const { session, signal } = invocation;
  const before = await session.call("tree", { runId, limit: 0 });
  const proposal = before.waitingOn?.find((obstacle) => obstacle.proposalId === proposalId);
  if (proposal && (await session.questions.isLeftToModel(before.run, proposal, signal))) {
    return answer(
      { runId, state: "awaiting_approval", proposalId },
      { gist: `${obstacleText(proposal)} in /workflow.` },
    );
  }
  const { run, budgetVersion } = await session.call("tree", { runId, limit: 0 });
  if (budgetVersion !== before.budgetVersion)
    return workflowOutcome(runId, { ...invocation, isRaised: true }, { approved: true, reason: "approved" });
  const [reason, gist] = hasEnded(run.state)
    ? ["proposal_not_pending", `The run has ${run.state} meanwhile.`]
    : ["rejected", "The larger budget was rejected."];
  return answer({ runId, state: run.state, approved: false, reason }, { gist });
}

/** Says what the run does wait on, so that a wrong name is mended by the next call. */
function unanswered(responded: Responded, name: string | undefined, { run, waitingOn = [] }: Tree): Answer {
  const open = waitingOn.filter(isAnswerable);
  const gist = `Nothing waits for an answer as ${JSON.stringify(name)}.`;
  const subject = responded.retryRunId ? `Its retry, ${run.runId},` : "The run";
  const calls = open.map((obstacle) => responding(run.runId, obstacle));
  const message = `${gist} ${open.length ? `These do: ${calls.join("; ")}` : `${subject} is ${run.state}, and asks nothing.`}`;
  return answer({ ...responded, message }, { gist });
}

/** The daemon labels an agent that has no label by its model, which tells none from the next. */
function named({ transcript, title, ...agent }: AgentStatus) {
  return agent.label && !agent.model?.includes(`/${agent.label}:`) ? agent : { ...agent, label: title };
}

function dullness(state: AgentStatus["state"]): number {
  if (state === "failed") return 0;
  return hasEnded(state) || state === "queued" ? 2 : 1;
}

function wayPast(runId: string, obstacle: Obstacle): string {
  if (!isAnswerable(obstacle)) return withTool(obstacle.message, obstacle.nextStep);
  return `It waits for the user's answer: ${responding(runId, obstacle)}`;
}
