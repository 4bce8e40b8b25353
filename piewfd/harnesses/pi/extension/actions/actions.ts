/** Lists and runs the actions that extensions have registered for an agent's latest attempt. */

import type {
  AgentAttemptActionContext,
  AgentAttemptActionUi,
  StandaloneAgentAttemptActionContext,
} from "pi-extensible-workflows";
import { type Exchange, Failure } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { frozen } from "../preparation/context.ts";
import { loaded } from "../project/editions.ts";
import { registeringIn } from "../registry/registrar.ts";
import type { Entry } from "../registry/registry.ts";
import type { Act, AttemptRecords, Done, Offer, Offered } from "../wire.ts";
import { liveOf } from "./live.ts";
import { NO_UI, uiOf } from "./ui.ts";

/** A subagent's has no `run`. */
type Context = AgentAttemptActionContext | StandaloneAgentAttemptActionContext;
type Action = Entry<"agentAttemptActions">;

export async function offer({ project, records }: Offer, exchange: Exchange): Promise<Offered> {
  const { registry } = await exchange.patiently(loaded(project));
  const context = contextOf(records, NO_UI, exchange);
  const problems: string[] = [];
  const visible = registry.all("agentAttemptActions").filter((action) => {
    try {
      return isVisible(action, context);
    } catch (error) {
      problems.push(blamed(action, error).message);
      return false;
    }
  });
  const actions = visible.map(({ name, member }) => ({ name, label: member.label }));
  return { type: "offered", offered: { actions, problems } };
}

export async function act({ project, records, name }: Act, exchange: Exchange): Promise<Done> {
  const { registry } = await exchange.patiently(loaded(project));
  const action = registry.find("agentAttemptActions", name);
  if (!action) throw new Failure("INVALID_REQUEST", `No extension registers the action ${name}.`);
  const context = contextOf(records, uiOf(exchange), exchange);
  const work = async () => {
    if (!isVisible(action, context)) {
      throw new Failure("INVALID_STATE", `"${action.member.label}" does not apply to this agent now.`);
    }
    await ("run" in context ? action.member.run(context) : action.member.runStandalone?.(context));
  };
  const onFault = (fault: string) => exchange.halt(new Failure("SCRIPT_ERROR", fault));
  try {
    await exchange.patiently(registeringIn(registry, [], () => answeringFor([action.file], onFault, work)));
  } catch (error) {
    throw error instanceof Failure ? error : blamed(action, error);
  }
  if (exchange.failure) throw exchange.failure;
  return { type: "done", value: null };
}

function contextOf(records: AttemptRecords, ui: AgentAttemptActionUi, exchange: Exchange): Context {
  const { runId, path, ...snapshots } = frozen(records);
  const { signal } = exchange;
  const context = { ...snapshots, session: records.attempt.session, ...liveOf(runId, path), signal, ui };
  return Object.freeze(context) as unknown as Context;
}

function isVisible({ member }: Action, context: Context): boolean {
  if ("run" in context) return Boolean(member.visible(context));
  return Boolean(member.runStandalone && member.visibleStandalone?.(context));
}

function blamed({ name, file }: Action, error: unknown): Failure {
  const { code, message } = Failure.of(error, "SCRIPT_ERROR");
  return new Failure(code, `The action ${name}, of ${file}, threw: ${message}`);
}
