/** `tools.<name>(args)` in a script: a call of this Pi's tool, through its validation and permission hooks. */

import type { ExtensionToolContext } from "@earendil-works/pi-coding-agent";
import { messageOf } from "./daemon/errors.ts";
import type { AnswerTool, CallTool } from "./protocol.ts";
import type { Session } from "./session.ts";
import { isAtRest } from "./states.ts";

const VALUE_LIMIT = 10 * 1024 * 1024;

type Outcome = Pick<AnswerTool, "value" | "error">;
type Call = { outcome: Promise<Outcome>; cancel: AbortController };

export class ScriptTools {
  readonly #session: Session;
  /** By run and path. A call is kept until its answer is on disk, because a restarted daemon asks again. */
  readonly #calls = new Map<string, Map<string, Call>>();
  /** Pi lets only a tool call run tools, and records them on that call. Its context serves after it has returned. */
  readonly #launchers = new Map<string, ExtensionToolContext>();
  #latest: ExtensionToolContext | undefined;

  constructor(session: Session) {
    this.#session = session;
    session.on("session.callTool", (call) => void this.#answer(call).catch(() => {})); // it will be asked again
    session.on("session.cancelTool", ({ runId, path }) => this.#forget(runId, path));
    session.on("session.progress", ({ tree: { run } }) => {
      if (!isAtRest(run.state)) return;
      for (const path of this.#calls.get(run.runId)?.keys() ?? []) this.#forget(run.runId, path);
      this.#calls.delete(run.runId);
      this.#launchers.delete(run.runId);
    });
  }

  /** Without `runId`, for a run that is being started: its first call may come before its ID does. */
  lend(ctx: ExtensionToolContext, runId?: string): void {
    if (runId) this.#launchers.set(runId, ctx);
    else this.#latest = ctx;
  }

  async #answer(request: CallTool): Promise<void> {
    const { runId, path } = request;
    const calls = this.#calls.get(runId) ?? new Map<string, Call>();
    const call = calls.get(path) ?? this.#begin(request);
    this.#calls.set(runId, calls.set(path, call));
    const outcome = await call.outcome;
    if (call.cancel.signal.aborted) return;
    const { taken } = await this.#session.call("session.answerTool", { runId, path, ...outcome });
    if (taken) calls.delete(path);
  }

  #begin(request: CallTool): Call {
    const ctx = this.#launchers.get(request.runId) ?? this.#latest;
    const cancel = new AbortController();
    const signal = AbortSignal.any([cancel.signal, this.#session.signal]);
    return { cancel, outcome: execute(ctx, request, signal).catch((error) => ({ error: messageOf(error) })) };
  }

  #forget(runId: string, path: string): void {
    this.#calls.get(runId)?.get(path)?.cancel.abort();
    this.#calls.get(runId)?.delete(path);
  }
}

async function execute(ctx: ExtensionToolContext | undefined, call: CallTool, signal: AbortSignal): Promise<Outcome> {
  if (!ctx) {
    const retry = `workflow_retry({ runId: "${call.runId}" })`;
    return { error: `Pi was reopened or reloaded, and runs tools only on behalf of a tool call. ${retry} goes on.` };
  }
  const isStructured = ctx.tools.some(({ name, outputSchema }) => name === call.name && outputSchema);
  const { result, isError } = await ctx.executeTool(call.name, call.args, { signal });
  const text = (result.content ?? []).flatMap((item) => (item.type === "text" ? [item.text] : [])).join("\n");
  const structured = isStructured ? result.structuredContent : undefined;
  if (structured === undefined && isError) return { error: text.slice(0, 4096) || "The tool gave no reason." };
  const value = structured === undefined ? text : structured;
  if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) return { error: "Its result is over 10 MiB." };
  return { value };
}
