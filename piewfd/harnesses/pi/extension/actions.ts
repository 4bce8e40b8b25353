/** Lists and runs the actions that extensions have registered for an agent's latest attempt. */

import type {
  AgentAttemptActionContext,
  AgentAttemptActionUi,
  PreparedAgentSession,
  StandaloneAgentAttemptActionContext,
  WorkflowAgentSession,
} from "pi-extensible-workflows";
import { type Exchange, Failure } from "./exchange.ts";
import { haltOnUncaught } from "./extension-errors.ts";
import { cachedProject } from "./project/project.ts";
import { type Entry, withRegistry } from "./project/registry.ts";
import { deepFreeze } from "./util.ts";
import type { ActionsListed, AttemptRecords, Dialog, Done, ListActions, RunAction } from "./wire.ts";

/** What an action is given. The context for a subagent has no `run`. */
type Context = AgentAttemptActionContext | StandaloneAgentAttemptActionContext;
type Action = Entry<"agentAttemptActions">;

/** List the actions that are visible for an agent. One whose `visible` throws is listed as a problem. */
export async function listActions({ project, records }: ListActions, exchange: Exchange): Promise<ActionsListed> {
  const { registry } = await exchange.waitFor(cachedProject(project));
  const context = createContext(records, NO_UI, exchange);
  const problems: string[] = [];
  const visible = registry.all("agentAttemptActions").filter((action) => {
    try {
      return isVisible(action, context);
    } catch (error) {
      problems.push(actionFailure(action, error).message);
      return false;
    }
  });
  const actions = visible.map(({ name, member }) => ({ name, label: member.label }));
  return { type: "actionsListed", offered: { actions, problems } };
}

/** Run the action that a person chose, if it is still visible. */
export async function runAction({ project, records, name }: RunAction, exchange: Exchange): Promise<Done> {
  const { registry } = await exchange.waitFor(cachedProject(project));
  const action = registry.find("agentAttemptActions", name);
  if (!action) throw new Failure("INVALID_REQUEST", `No extension registers the action ${name}.`);
  const context = createContext(records, createUi(exchange), exchange);
  const work = async () => {
    if (!isVisible(action, context)) {
      throw new Failure("INVALID_STATE", `"${action.member.label}" does not apply to this agent now.`);
    }
    await ("run" in context ? action.member.run(context) : action.member.runStandalone?.(context));
  };
  const guarded = () => haltOnUncaught(exchange, "SCRIPT_ERROR", [action.file], work);
  try {
    await exchange.waitFor(withRegistry(registry, [], guarded));
  } catch (error) {
    throw error instanceof Failure ? error : actionFailure(action, error);
  }
  if (exchange.failure) throw exchange.failure;
  return { type: "done", value: null };
}

function createContext(records: AttemptRecords, ui: AgentAttemptActionUi, exchange: Exchange): Context {
  const { runId, path, ...snapshots } = deepFreeze(records);
  const live = liveSessions.get(`${runId}/${path}`);
  const context = { ...snapshots, session: records.attempt.session, ...live, signal: exchange.signal, ui };
  return Object.freeze(context) as unknown as Context;
}

function isVisible({ member }: Action, context: Context): boolean {
  if ("run" in context) return Boolean(member.visible(context));
  return Boolean(member.runStandalone && member.visibleStandalone?.(context));
}

function actionFailure({ name, file }: Action, error: unknown): Failure {
  const { code, message } = Failure.from(error, "SCRIPT_ERROR");
  return new Failure(code, `The action ${name}, of ${file}, threw: ${message}`);
}

type LiveSession = { liveSession: WorkflowAgentSession; prepared: PreparedAgentSession };

/** The sessions that are running in this host, by run and operation. */
const liveSessions = new Map<string, LiveSession>();

/** Make a running session available to actions, until the signal is aborted. */
export function registerLiveSession(runId: string, path: string, live: LiveSession, until: AbortSignal): void {
  liveSessions.set(`${runId}/${path}`, live);
  until.addEventListener("abort", () => liveSessions.delete(`${runId}/${path}`));
}

/** Create an action's `ui`, whose dialogs go through the daemon to the client that chose the action. */
function createUi(exchange: Exchange): AgentAttemptActionUi {
  const unanswered = new Map<number, (value?: unknown) => void>();
  let count = 0;
  exchange.on("answerDialog", ({ dialog, value }) => unanswered.get(dialog)?.(value));

  function show(dialog: Omit<Dialog, "number">): number {
    exchange.send({ type: "dialogOpened", dialog: { ...dialog, number: ++count } });
    return count;
  }

  /** Show a dialog and wait for its answer. A halt dismisses it. */
  function ask(dialog: Omit<Dialog, "number">): Promise<unknown> {
    const answer = new Promise((resolve) => unanswered.set(show(dialog), resolve));
    return Promise.race([answer, exchange.halted.then(() => undefined)]);
  }

  return Object.freeze<AgentAttemptActionUi>({
    notify(message, level) {
      const known = level === "warning" || level === "error" ? level : "info";
      show({ kind: "notify", title: String(message), level: known });
    },
    async confirm(title, message = "") {
      return (await ask({ kind: "confirm", title: String(title), text: String(message) })) === true;
    },
    async select(title, options) {
      const chosen = await ask({ kind: "select", title: String(title), options: options.map(String) });
      return options.find((option) => String(option) === chosen);
    },
    async input(title, placeholder = "") {
      const text = await ask({ kind: "input", title: String(title), text: String(placeholder) });
      return typeof text === "string" ? text : undefined;
    },
  });
}

/** A `ui` that shows nothing. It is for `visible`, which is called whenever a list is drawn. */
const NO_UI: AgentAttemptActionUi = Object.freeze({
  notify() {},
  confirm: async () => false,
  select: async () => undefined,
  input: async () => undefined,
});
