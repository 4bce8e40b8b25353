/**
 * Provides the result tool, validates what an agent submits with it, and limits how often the agent may try.
 *
 * The daemon checks a value against the user's schema. It gets the value as the model sent it, and Pi's coercion ("5"
 * to 5) only if it rejects that. So a lossless coercion can rescue a result, but never changes a valid one.
 */

import { isDeepStrictEqual } from "node:util";
import {
  type AssistantMessage,
  contentText,
  type ToolCall,
  type ToolResultMessage,
  validateToolArguments,
} from "@earendil-works/pi-ai";
import type { ToolDefinition } from "@earendil-works/pi-coding-agent";
import { type Exchange, Failure } from "../exchange.ts";
import { DEPTH_LIMIT, nestsDeeperThan } from "../util.ts";
import { type Accounting, type Answered, type Failed, RESULT_TOOL, type Schema, VALUE_LIMIT } from "../wire.ts";
import * as prompts from "./prompts.ts";
import { isLosslessCoercion, wrapSchema } from "./result-schema.ts";
import { type Accepted, toolCallsOf } from "./transcript.ts";

const INVALID_LIMIT = 5;
const OUTPUT_LIMIT_HIT = "The reply was cut off by the model's output limit.";
/** The parameters for a text result. All agents share the object, because Pi compiles a validator for each one. */
const TEXT_PARAMETERS = wrapSchema({ type: "string", description: "The complete result." });

type Arguments = ToolCall["arguments"];

/** One agent's result tool. `accepted` holds the result once a valid one has been submitted. */
export class ResultValidator {
  readonly tool: ToolDefinition;
  accepted: Accepted | undefined;

  readonly #schema: Schema | null;
  readonly #exchange: Exchange;
  readonly #onAccepted: (accepted: Accepted) => void;
  #invalidResults = 0;
  #reminders = 0;
  #mixedReplies = 0;
  #premature = false;
  /** The words with which the daemon last sent back a valid result. */
  #postponement: string | undefined;

  constructor(schema: Schema | null, exchange: Exchange, onAccepted: (accepted: Accepted) => void) {
    this.#schema = schema;
    this.#exchange = exchange;
    this.#onAccepted = onAccepted;
    this.tool = {
      name: RESULT_TOOL,
      label: "Result",
      description: prompts.RESULT_DESCRIPTION,
      parameters: !schema ? TEXT_PARAMETERS : schema.type === "object" ? schema : wrapSchema(schema),
      exposure: "model-only", // A codemode script that called it would not end the agent.
      executionMode: "sequential",
      execute: async (_call, sent) => {
        const validationError = this.#premature ? prompts.PREMATURE : await this.validate(sent as Arguments);
        if (validationError !== undefined) throw new Error(validationError);
        return { content: [{ type: "text", text: prompts.ACCEPTED }], details: {}, terminate: true };
      },
    };
  }

  /** Whether the agent has a result or has failed. */
  get isOver(): boolean {
    return this.accepted !== undefined || this.#exchange.failure !== undefined;
  }

  /** Return the accepted result, which is paid for and so counts even if something failed later, or else the failure. */
  async outcome(spent: Accounting): Promise<Answered | Failed> {
    if (this.accepted) return { type: "answered", value: this.accepted.value, spent };
    return (await this.#exchange.halted).toFailedResponse(spent);
  }

  /** The first time that a result comes with other calls, mark it premature, since it guesses at their output. */
  onReply(reply: AssistantMessage): void {
    const isResult = toolCallsOf(reply).map(({ name }) => name === RESULT_TOOL);
    const isMixed = reply.stopReason !== "length" && isResult.includes(true) && isResult.includes(false);
    this.#premature = isMixed && ++this.#mixedReplies === 1;
  }

  /** Count a turn's rejected results, or its truncated reply. Pi would let a model try for ever. */
  onTurnEnd(reply: AssistantMessage, results: ToolResultMessage[]): void {
    if (this.accepted || this.#premature) return;
    const rejected = results.filter(({ toolName }) => toolName === RESULT_TOOL);
    if (reply.stopReason === "length") this.countTruncatedReply();
    else this.countErrors(rejected.map(({ content }) => contentText(content)));
  }

  countTruncatedReply(): void {
    this.countErrors([OUTPUT_LIMIT_HIT]);
  }

  /** Count invalid results, and halt the agent when there are too many. */
  countErrors(rejections: string[]): void {
    const errors = rejections.filter((text) => !this.isPostponement(text));
    this.#invalidResults += errors.length;
    if (this.#invalidResults >= INVALID_LIMIT) {
      const message = `The agent gave no valid result in ${INVALID_LIMIT} tries. The last: ${errors.at(-1)}`;
      this.#exchange.halt(new Failure("RESULT_INVALID", message));
    }
  }

  /** Whether a result was sent back with these words only so that the model reads new steering. */
  isPostponement(rejection: string): boolean {
    return rejection === this.#postponement;
  }

  /** Return the reminder for a model that stopped without a result. Throw if it has had them all. */
  reminderAfter(stopReason: string | undefined, text: string): string {
    const reminder = stopReason === "length" ? prompts.TOO_LONG : prompts.REMINDERS[this.#reminders++];
    if (reminder) return reminder;
    const said = text.trim().slice(0, 300);
    const message = `The agent never called ${RESULT_TOOL}, though it was reminded twice.`;
    throw new Failure("RESULT_INVALID", said ? `${message} It said: ${said}` : message);
  }

  /** Accept the arguments of a result call and return undefined, or return what is wrong with them. */
  async validate(sent: Arguments): Promise<string | undefined> {
    if (this.accepted) return prompts.ALREADY_ACCEPTED;
    if (nestsDeeperThan(DEPTH_LIMIT, sent)) return `The result nests more than ${DEPTH_LIMIT} levels deep.`;
    if (!this.#schema) {
      const coerced = this.#coerce(sent);
      return coerced ? this.#propose(coerced.result) : prompts.NOT_TEXT;
    }
    const validationError = await this.#propose(this.#unwrap(sent));
    if (validationError === undefined || this.isPostponement(validationError) || this.isOver) return validationError;
    const coerced = this.#coerce(sent);
    if (!coerced || isDeepStrictEqual(coerced, sent)) return validationError;
    return this.#propose(this.#unwrap(coerced));
  }

  /** Take the result out of its `{result: …}` wrapper. A model may leave out the wrapper around an object. */
  #unwrap(sent: Arguments): unknown {
    return this.#schema && this.#schema.type !== "object" && Object.hasOwn(sent, "result") ? sent.result : sent;
  }

  /** Coerce the arguments as Pi would, or return undefined if Pi refuses them or changes their meaning. */
  #coerce(sent: Arguments): Arguments | undefined {
    const call: ToolCall = { type: "toolCall", id: "", name: RESULT_TOOL, arguments: sent };
    try {
      const coerced = validateToolArguments(this.tool, call);
      return isLosslessCoercion(coerced, sent) ? coerced : undefined;
    } catch {
      return undefined;
    }
  }

  /** Check a value's size, and have the daemon check its schema. Accept it, or return what is wrong. */
  async #propose(value: unknown): Promise<string | undefined> {
    if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) {
      const message = "The agent's result is over 10 MB. Have it write a file, and return the path.";
      this.#exchange.halt(new Failure("RPC_LIMIT_EXCEEDED", message));
      return message;
    }
    const verdict = await this.#exchange.ask({ type: "proposed", value });
    if (verdict?.type !== "verdict") {
      if (this.#schema) return prompts.NOT_RUN; // Text needs no check, so a halt does not lose it.
    } else if (verdict.error !== null) {
      if (verdict.isPostponed) this.#postponement = verdict.error;
      return verdict.error;
    }
    this.accepted = { value };
    this.#onAccepted(this.accepted);
    return undefined;
  }
}
