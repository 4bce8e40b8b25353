/** The tools with which an agent starts, steers and waits for child agents. The daemon runs the children. */

import { defineTool, type SessionEntry, type ToolDefinition } from "@earendil-works/pi-coding-agent";
import { Type } from "typebox";
import type { Exchange } from "../exchange.ts";
import { DEPTH_LIMIT, nestsDeeperThan } from "../util.ts";
import type { AwaitChild, ChildResponse, RunAgent, StartChild, SteerChild } from "../wire.ts";
import { messagesOf, type SavedReply, toolCallsOf } from "./transcript.ts";

type ChildRequest = Omit<StartChild, "call"> | Omit<AwaitChild, "call"> | Omit<SteerChild, "call">;
type ChildReply = { id: string; ok?: boolean };

const START = "agent";
const AWAIT = "get_subagent_result";
const STEER = "steer_subagent";

const ID = Type.String({ description: "As `agent` gave it." });
const selectors = (of: string) =>
  Type.Optional(Type.Array(Type.String(), { description: `Narrows your own ${of}, as in ["!*", "name"].` }));

const START_PARAMETERS = Type.Object(
  {
    prompt: Type.String({ description: "The whole task: the child sees nothing of your conversation." }),
    label: Type.String({ description: "A short name that people see." }),
    model: Type.Optional(Type.String({ description: "An alias, or provider/model:thinking. By default, your own." })),
    tools: selectors("tools"),
    skills: selectors("skills"),
    extensions: selectors("extensions' tools and skills"),
    excludeTools: Type.Optional(Type.Array(Type.String(), { description: "Exact names." })),
    outputSchema: Type.Optional(Type.Object({}, { additionalProperties: true, description: "For its result." })),
    retries: Type.Optional(Type.Integer({ minimum: 0 })),
    timeoutMs: Type.Optional(Type.Union([Type.Integer({ minimum: 1 }), Type.Null()])),
    maxTurns: Type.Optional(Type.Integer({ minimum: 1 })),
  },
  { additionalProperties: true },
);

const OUTCOME = Type.Object({
  id: Type.String(),
  ok: Type.Boolean(),
  value: Type.Optional(Type.Unknown()),
  error: Type.Optional(Type.Object({ code: Type.String(), message: Type.String() })),
});

/** One agent's tools for children. Each call becomes a request to the daemon. */
export class ChildTools {
  readonly tools: ToolDefinition[];

  readonly #exchange: Exchange;
  readonly #open = new Map<number, (response: ChildResponse) => void>();
  readonly #collected = new Set<string>();
  /** For each replayed steering call, by its ID: how many identical calls there have been, including it. */
  readonly #occurrences = new Map<string, number>();
  #calls = 0;

  constructor({ childTools: names = [] }: RunAgent, exchange: Exchange) {
    this.#exchange = exchange;
    this.tools = names.length > 0 ? this.#define().filter(({ name }) => names.includes(name)) : [];
    exchange.on("childResponse", (response) => this.#open.get(response.call)?.(response));
  }

  /** Tell the daemon which children a saved session knows of. The calls of a replayed reply count as not yet made. */
  restore(past: SessionEntry[], replayed: SavedReply | undefined): void {
    if (this.tools.length === 0) return;
    const replayedAt = past.findIndex(({ id }) => id === replayed?.id);
    const kept = replayed ? past.slice(0, replayedAt) : past;
    const collected = savedReplies(AWAIT, kept);
    for (const { id } of collected) this.#collected.add(id);
    if (replayed) this.#numberSteering(kept, replayed);
    this.#exchange.send({
      type: "knownChildren",
      children: savedReplies(START, kept).map(({ id }) => id),
      givenUp: collected.filter(({ ok }) => !ok).map(({ id }) => id),
    });
  }

  #numberSteering(earlier: SessionEntry[], { message: replayed }: SavedReply): void {
    const replies = messagesOf(earlier).filter((message) => message.role === "assistant");
    const counts = new Map<string, number>();
    for (const reply of [...replies, replayed]) {
      for (const { id, arguments: given } of toolCallsOf(reply).filter(({ name }) => name === STEER)) {
        const key = JSON.stringify([given.id, given.message]);
        const count = (counts.get(key) ?? 0) + 1;
        counts.set(key, count);
        if (reply === replayed) this.#occurrences.set(id, count);
      }
    }
  }

  #define(): ToolDefinition[] {
    return [
      defineTool({
        name: START,
        label: "Start a child",
        description:
          "Start a child agent in your folder, and get its ID at once. It has at most your own tools. Only you can " +
          "wait for it or steer it. Start all the children that can work side by side, then call get_subagent_result " +
          "for each: a child that is still working when you submit your result is cancelled.",
        parameters: START_PARAMETERS,
        outputSchema: Type.Object({ id: Type.String() }),
        execute: async (_call, { prompt, ...options }, signal) => {
          if (nestsDeeperThan(DEPTH_LIMIT, options)) {
            throw new Error(`RPC_LIMIT_EXCEEDED: The options nest more than ${DEPTH_LIMIT} levels deep. Flatten them.`);
          }
          return toToolResult(await this.#ask({ type: "startChild", prompt, options }, signal));
        },
      }),
      defineTool({
        name: AWAIT,
        label: "Wait for a child",
        description: "Wait for one of your children to end, and get its value or its error. Each result is given once.",
        parameters: Type.Object({ id: ID }),
        outputSchema: OUTCOME,
        execute: async (_call, { id }, signal) => toToolResult(await this.#collect(id, signal)),
      }),
      defineTool({
        name: STEER,
        label: "Steer a child",
        description: "Send a message to one of your children that has not ended.",
        parameters: Type.Object({ id: ID, message: Type.String({ pattern: "\\S" }) }),
        execute: async (call, { id, message }, signal) => {
          const occurrence = this.#occurrences.get(call);
          this.#occurrences.delete(call); // Some providers reuse call IDs.
          await this.#ask({ type: "steerChild", id, message, occurrence }, signal);
          return { content: [{ type: "text", text: "The child will read that before its next turn." }], details: {} };
        },
      }),
    ];
  }

  async #collect(id: string, signal: AbortSignal | undefined): Promise<ChildReply> {
    if (this.#collected.has(id)) throw new Error(`AGENT_RESULT_COLLECTED: You have already had the result of ${id}.`);
    this.#collected.add(id);
    try {
      return await this.#ask({ type: "awaitChild", id }, signal);
    } catch (error) {
      this.#collected.delete(id);
      throw error;
    }
  }

  async #ask(request: ChildRequest, signal: AbortSignal | undefined): Promise<ChildReply> {
    const stop = AbortSignal.any(signal ? [signal, this.#exchange.signal] : [this.#exchange.signal]);
    stop.throwIfAborted();
    const call = ++this.#calls;
    const answer = new Promise<ChildResponse>((resolve, reject) => {
      this.#open.set(call, resolve);
      stop.addEventListener("abort", () => reject(stop.reason));
    });
    this.#exchange.send({ ...request, call });
    const { value, failure } = await answer.finally(() => this.#open.delete(call));
    if (failure) throw new Error(`${failure.code}: ${failure.message}`);
    return value as ChildReply;
  }
}

/** Return all three child tools if `agent` was removed from a list of tools, since the others need it. */
export function childToolsRemoved(before: readonly string[], after: readonly string[]): string[] {
  return before.includes(START) && !after.includes(START) ? [START, AWAIT, STEER] : [];
}

function toToolResult(reply: ChildReply) {
  const text = JSON.stringify(reply);
  const details = { id: reply.id, ok: reply.ok };
  return { content: [{ type: "text" as const, text }], details, structuredContent: JSON.parse(text) };
}

/** Return what each successful call of a child tool returned in a saved session. */
function savedReplies(tool: string, entries: SessionEntry[]): ChildReply[] {
  return messagesOf(entries)
    .filter((message) => message.role === "toolResult")
    .flatMap(({ toolName, isError, details }) => (toolName === tool && !isError ? [details] : []))
    .map((details) => details as ChildReply | undefined)
    .filter((reply): reply is ChildReply => typeof reply?.id === "string");
}
