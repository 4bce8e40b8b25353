/** `tools.<name>(args)` in a script: a call of this Pi's tool, through its validation and permission hooks. */

import type { ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import { messageOf } from "./daemon/errors.ts";
import type { Inbox } from "./delivery/inbox.ts";
import { lending } from "./delivery/wording.ts";
import type { AnswerTool, CallTool } from "./protocol.ts";
import type { Session } from "./session.ts";
import { isAtRest } from "./states.ts";

const VALUE_LIMIT = 10 * 1024 * 1024;
/** Pi ends a refusal of a call's arguments by quoting them. */
const QUOTATION = "\n\nReceived arguments:\n";

type Outcome = Pick<AnswerTool, "value" | "error">;
type Call = { outcome: Promise<Outcome>; cancel: AbortController };
/** By run and path. */
type Calls = Map<string, Map<string, Call>>;

/** `/reload` replaces this module but not the process, so calls in flight wait here for the next one. */
const RELOADED = Symbol.for("piewf.script-tools");
const shelf = globalThis as { [RELOADED]?: Map<string, Calls> };
shelf[RELOADED] ??= new Map();
const reloaded = shelf[RELOADED];

export class ScriptTools {
  readonly #session: Session;
  readonly #inbox: Inbox;
  /** A call is kept until its answer is on disk, because a restarted daemon asks again. */
  readonly #calls: Calls;
  /** Pi lets only a tool call run tools, and records them on that call. Its context serves after it has returned. */
  readonly #launchers = new Map<string, ExtensionToolContext>();
  #latest: ExtensionToolContext | undefined;
  /** Calls that came before any tool call had lent its context. */
  #held: CallTool[] = [];

  constructor(session: Session, inbox: Inbox) {
    this.#session = session;
    this.#inbox = inbox;
    this.#calls = reloaded.get(session.id) ?? new Map();
    reloaded.delete(session.id);
    session.on("session.welcome", () => this.#hold([])); // they will be asked again
    session.on("session.callTool", (request) => this.#take(request));
    session.on("session.cancelTool", ({ runId, path }) => this.#forget(runId, path));
    session.on("session.progress", ({ tree: { run } }) => isAtRest(run.state) && this.#forgetRun(run.runId));
  }

  /** Without `runId`, for any run: the first call of one that is being started may come before its ID does. */
  lend(ctx: ExtensionToolContext, runId?: string): void {
    if (runId) this.#launchers.set(runId, ctx);
    else this.#latest = ctx;
    const held = this.#held;
    this.#hold([]);
    for (const request of held) this.#take(request);
  }

  close(isReload: boolean): void {
    if (isReload) reloaded.set(this.#session.id, this.#calls);
    else for (const runId of this.#calls.keys()) this.#forgetRun(runId);
  }

  #take(request: CallTool): void {
    const { runId, path } = request;
    const ctx = this.#launchers.get(runId) ?? this.#latest;
    const calls = this.#calls.get(runId) ?? new Map<string, Call>();
    const call = calls.get(path) ?? (ctx && begin(ctx, request));
    if (call) {
      this.#calls.set(runId, calls.set(path, call));
      this.#answer(request, call).catch(() => {}); // it will be asked again
    } else {
      this.#hold([...this.#held, request]);
    }
  }

  async #answer({ runId, path }: CallTool, call: Call): Promise<void> {
    const outcome = await call.outcome;
    if (call.cancel.signal.aborted) return;
    const { taken } = await this.#session.call("session.answerTool", { runId, path, ...outcome });
    if (taken) this.#calls.get(runId)?.delete(path);
  }

  /** One tool call frees them all, so the model is asked once. */
  #hold(requests: CallTool[]): void {
    const [first] = requests;
    if (!first || this.#held.length === 0) this.#inbox.request(first && lending(first));
    this.#held = requests;
  }

  #forget(runId: string, path: string): void {
    this.#hold(this.#held.filter((request) => request.runId !== runId || request.path !== path));
    this.#calls.get(runId)?.get(path)?.cancel.abort();
    this.#calls.get(runId)?.delete(path);
  }

  #forgetRun(runId: string): void {
    for (const path of this.#calls.get(runId)?.keys() ?? []) this.#forget(runId, path);
    this.#calls.delete(runId);
    this.#launchers.delete(runId);
  }
}

function begin(ctx: ExtensionToolContext, request: CallTool): Call {
  const cancel = new AbortController();
  return { cancel, outcome: execute(ctx, request, cancel.signal).catch((error) => ({ error: messageOf(error) })) };
}

async function execute(ctx: ExtensionToolContext, call: CallTool, signal: AbortSignal): Promise<Outcome> {
  const isStructured = ctx.tools.some(({ name, outputSchema }) => name === call.name && outputSchema);
  const { result, isError } = await ctx.executeTool(call.name, call.args, { signal });
  const text = (result.content ?? []).flatMap((item) => (item.type === "text" ? [item.text] : [])).join("\n");
  const structured = isStructured ? result.structuredContent : undefined;
  if (structured === undefined && isError) {
    return { error: text.slice(0, 4096).split(QUOTATION, 1).join() || "The tool gave no reason." };
  }
  const value = structured === undefined ? text : structured;
  if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) return { error: "Its result is over 10 MB." };
  return { value };
}
