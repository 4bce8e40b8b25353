/** Runs a script's `tools.<name>(args)` calls in this Pi, with Pi's own validation and permission hooks. */

import type { ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import { messageOf } from "./daemon/errors.ts";
import type { Inbox } from "./delivery/inbox.ts";
import { toolAccessMessage } from "./delivery/model-messages.ts";
import type { AnswerTool, CallTool } from "./protocol.ts";
import type { Session } from "./session.ts";
import { isInactive } from "./states.ts";

const VALUE_LIMIT = 10 * 1024 * 1024;
/** When Pi rejects a call's arguments, its error quotes them after this heading. */
const ARGUMENTS_HEADING = "\n\nReceived arguments:\n";

type Outcome = Pick<AnswerTool, "value" | "error">;
type Call = { outcome: Promise<Outcome>; cancel: AbortController };
/** Calls by run ID, and then by operation path. */
type Calls = Map<string, Map<string, Call>>;

/** `/reload` replaces this module but not the process, so calls in flight are handed over in a global. */
const RELOADED = Symbol.for("piewf.script-tools");
const globals = globalThis as { [RELOADED]?: Map<string, Calls> };
globals[RELOADED] ??= new Map();
const callsAcrossReload = globals[RELOADED];

/** Runs the tool calls that the daemon forwards from scripts, and keeps each outcome until the daemon has it. */
export class ScriptTools {
  readonly #session: Session;
  readonly #inbox: Inbox;
  /** A call is kept until the daemon has stored its outcome, because a restarted daemon requests it again. */
  readonly #calls: Calls;
  /** For each run, the context of one of the model's tool calls. Pi runs no tool without one, and it stays usable. */
  readonly #contexts = new Map<string, ExtensionToolContext>();
  #latestContext: ExtensionToolContext | undefined;
  /** Requests that arrived before any tool call had provided a context. */
  #waiting: CallTool[] = [];

  constructor(session: Session, inbox: Inbox) {
    this.#session = session;
    this.#inbox = inbox;
    this.#calls = callsAcrossReload.get(session.id) ?? new Map();
    callsAcrossReload.delete(session.id);
    session.on("session.welcome", () => this.#setWaiting([])); // The daemon will request them again.
    session.on("session.callTool", (request) => this.#handle(request));
    session.on("session.cancelTool", ({ runId, path }) => this.#cancel(runId, path));
    session.on("session.progress", ({ tree: { run } }) => isInactive(run.state) && this.#cancelRun(run.runId));
  }

  /** Registers the context to run a run's tools in. With no `runId` it serves any run, even one still starting. */
  provideContext(ctx: ExtensionToolContext, runId?: string): void {
    if (runId) this.#contexts.set(runId, ctx);
    else this.#latestContext = ctx;
    const waiting = this.#waiting;
    this.#setWaiting([]);
    for (const request of waiting) this.#handle(request);
  }

  /** Cancels the calls in flight or, on a reload, hands them to the next instance. */
  close(isReload: boolean): void {
    if (isReload) callsAcrossReload.set(this.#session.id, this.#calls);
    else for (const runId of this.#calls.keys()) this.#cancelRun(runId);
  }

  #handle(request: CallTool): void {
    const { runId, path } = request;
    const ctx = this.#contexts.get(runId) ?? this.#latestContext;
    const calls = this.#calls.get(runId) ?? new Map<string, Call>();
    const call = calls.get(path) ?? (ctx && startCall(ctx, request));
    if (call) {
      this.#calls.set(runId, calls.set(path, call));
      this.#sendOutcome(request, call).catch(() => {}); // The daemon will request it again.
    } else {
      this.#setWaiting([...this.#waiting, request]);
    }
  }

  async #sendOutcome({ runId, path }: CallTool, call: Call): Promise<void> {
    const outcome = await call.outcome;
    if (call.cancel.signal.aborted) return;
    const { taken } = await this.#session.call("session.answerTool", { runId, path, ...outcome });
    if (taken) this.#calls.get(runId)?.delete(path);
  }

  /** Replaces the waiting requests. Any tool call by the model unblocks them all, so it is asked only once. */
  #setWaiting(requests: CallTool[]): void {
    const [first] = requests;
    if (!first || this.#waiting.length === 0) this.#inbox.setRequest(first && toolAccessMessage(first));
    this.#waiting = requests;
  }

  #cancel(runId: string, path: string): void {
    this.#setWaiting(this.#waiting.filter((request) => request.runId !== runId || request.path !== path));
    this.#calls.get(runId)?.get(path)?.cancel.abort();
    this.#calls.get(runId)?.delete(path);
  }

  #cancelRun(runId: string): void {
    for (const path of this.#calls.get(runId)?.keys() ?? []) this.#cancel(runId, path);
    this.#calls.delete(runId);
    this.#contexts.delete(runId);
  }
}

function startCall(ctx: ExtensionToolContext, request: CallTool): Call {
  const cancel = new AbortController();
  return { cancel, outcome: execute(ctx, request, cancel.signal).catch((error) => ({ error: messageOf(error) })) };
}

async function execute(ctx: ExtensionToolContext, call: CallTool, signal: AbortSignal): Promise<Outcome> {
  const isStructured = ctx.tools.some(({ name, outputSchema }) => name === call.name && outputSchema);
  const { result, isError } = await ctx.executeTool(call.name, call.args, { signal });
  const text = (result.content ?? []).flatMap((item) => (item.type === "text" ? [item.text] : [])).join("\n");
  const structured = isStructured ? result.structuredContent : undefined;
  if (structured === undefined && isError) {
    return { error: text.slice(0, 4096).split(ARGUMENTS_HEADING, 1).join() || "The tool gave no reason." };
  }
  const value = structured === undefined ? text : structured;
  if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) return { error: "Its result is over 10 MB." };
  return { value };
}
