/** The handlers of the seven workflow tools. */

import { replaceCommand, respondCall, withToolAdvice } from "../delivery/model-messages.ts";
import { obstacleText } from "../draw/card.ts";
import type { AgentStatus, Obstacle, Responded, Tree } from "../protocol.ts";
import { hasEnded, isAnswerable } from "../states.ts";
import { workflowResult } from "./follow.ts";
import * as gists from "./gists.ts";
import { abridgedResult, type Handlers, type Invocation, jsonResult, type ToolResult } from "./invocation.ts";

export const WORKFLOW_TOOLS: Handlers<`workflow${string}`> = {
  async workflow(params, invocation) {
    const { session } = invocation;
    const started = await session.call("workflow", { ...params, wait: false, context: session.context() });
    return workflowResult(started.runId, invocation);
  },

  async workflow_status(params, { session, signal }) {
    const found = await session.call("status", { ...params, context: session.context() }, signal);
    const { cwd, createdAt, lastSeq, error, agents, waitingOn, ...rest } = found;
    const status = {
      ...rest,
      error: error && withToolAdvice(error),
      waitingOn: waitingOn?.map((each) => ({
        ...each,
        message: obstacleAdvice(found.runId, each),
        nextStep: undefined,
      })),
      agents: agents.map(withUsefulLabel),
    };
    return abridgedResult(status, { gist: gists.runGist(found, waitingOn) }, () => {
      const byState = Map.groupBy(status.agents, ({ state }) => state);
      const agentTally = Object.fromEntries([...byState].map(([state, { length }]) => [state, length]));
      return {
        ...status,
        agentTally,
        agents: status.agents.toSorted((a, b) => listingRank(a.state) - listingRank(b.state)),
      };
    });
  },

  async workflow_resume(params, invocation) {
    const { session } = invocation;
    const { runId, proposalId } = await session.call("resume", { ...params, wait: false, context: session.context() });
    if (!proposalId) return workflowResult(runId, invocation, {});
    return askToRaiseBudget(runId, proposalId, { ...invocation, foreground: params.foreground }); // A proposal stores no mode.
  },

  async workflow_retry(params, invocation) {
    const { session } = invocation;
    const { runId, parentRunId } = await session.call("retry", { ...params, wait: false, context: session.context() });
    return workflowResult(runId, invocation, { parentRunId });
  },

  async workflow_respond(params, invocation) {
    const { session } = invocation;
    const responded = await session.call("respond", { ...params, context: session.context() });
    if (responded.accepted && responded.reason !== "approved")
      return jsonResult(responded, { gist: gists.answerGist(responded, params.text) });
    const tree = await session.call("tree", { runId: responded.retryRunId ?? params.runId, limit: 0 });
    if (!responded.accepted) return notAcceptedResult(responded, params.proposalId ?? params.name, tree);
    return workflowResult(tree.run.runId, { ...invocation, isBudgetRaised: true }, responded);
  },

  async workflow_stop(params, { session, signal }) {
    const stopped = await session.call("stop", { ...params, context: session.context() }, signal);
    return jsonResult(stopped, { gist: gists.stopGist(stopped) });
  },

  async workflow_catalog({ name }, { session, signal }) {
    const catalog = await session.call("catalog", { context: session.context() }, signal);
    const { functions, modelAliasEntries, settings, roles = [], scripts } = catalog;
    if (name === undefined) {
      const brief = functions.map(({ name, description, input }) => ({ name, description, input }));
      const described = roles.map(({ name, description }) => ({ name, description }));
      return jsonResult(
        { functions: brief, modelAliasEntries, roles: described, scripts, settings },
        { gist: gists.catalogGist(catalog) },
      );
    }
    const message = "No function, alias or role has that name. Call workflow_catalog({}) to list them.";
    const found = [...functions, ...(scripts ?? []), ...modelAliasEntries, ...roles].find(
      (entry) => entry.name === name,
    );
    if (found) return jsonResult(found, { gist: gists.catalogEntryGist(found) });
    return jsonResult({ error: { code: "NOT_FOUND", name, message } }, { gist: "There is nothing of that name." });
  },
};

/** Asks the user to approve a larger budget. If they do not answer, the result says that it awaits approval. */
async function askToRaiseBudget(runId: string, proposalId: string, invocation: Invocation): Promise<ToolResult> {
  const { session, signal } = invocation;
  const before = await session.call("tree", { runId, limit: 0 });
  const proposal = before.waitingOn?.find((obstacle) => obstacle.proposalId === proposalId);
  if (proposal && (await session.questions.askUser(before.run, proposal, signal)) === "unanswered") {
    return jsonResult(
      { runId, state: "awaiting_approval", proposalId },
      { gist: `${obstacleText(proposal)} in /workflow.` },
    );
  }
  const { run, budgetVersion } = await session.call("tree", { runId, limit: 0 });
  if (budgetVersion !== before.budgetVersion)
    return workflowResult(runId, { ...invocation, isBudgetRaised: true }, { approved: true, reason: "approved" });
  const [reason, gist] = hasEnded(run.state)
    ? ["proposal_not_pending", `The run has ${run.state} meanwhile.`]
    : ["rejected", "The larger budget was rejected."];
  return jsonResult({ runId, state: run.state, approved: false, reason }, { gist });
}

/** Reports an answer that matched nothing, with the calls that would match, so that the model can correct it. */
function notAcceptedResult(responded: Responded, name: string | undefined, { run, waitingOn = [] }: Tree): ToolResult {
  const open = waitingOn.filter(isAnswerable);
  const gist = `Nothing waits for an answer as ${JSON.stringify(name)}.`;
  const subject = responded.retryRunId ? `Its retry, ${run.runId},` : "The run";
  const calls = open.map((obstacle) => respondCall(run.runId, obstacle));
  const message = `${gist} ${open.length ? `These do: ${calls.join("; ")}` : `${subject} is ${run.state}, and asks nothing.`}`;
  return jsonResult({ ...responded, message }, { gist });
}

/** Labels an agent by its title where the daemon fell back to the model's name, which many agents share. */
function withUsefulLabel({ transcript, title, ...agent }: AgentStatus) {
  return agent.label && !agent.model?.includes(`/${agent.label}:`) ? agent : { ...agent, label: title };
}

/** Ranks failed agents first and active ones next, so that an abridged list keeps them. */
function listingRank(state: AgentStatus["state"]): number {
  if (state === "failed") return 0;
  return hasEnded(state) || state === "queued" ? 2 : 1;
}

/** Says which tool call gets the run past what it waits on. */
function obstacleAdvice(runId: string, obstacle: Obstacle): string {
  if (!isAnswerable(obstacle)) return replaceCommand(obstacle.message, obstacle.nextStep);
  return `It waits for the user's answer: ${respondCall(runId, obstacle)}`;
}
