/**
 * Provides the result tool, validates what an agent submits with it, and limits how often the agent may try.
 *
 * The daemon judges each value. It gets the value as the model sent it, and a coercion ("5" to 5, or JSON text to a
 * list) only if it rejects that. So a lossless coercion can rescue a result, but never changes a valid one.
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
import { DEPTH_LIMIT, isObject, nestsDeeperThan } from "../util.ts";
import { type Accounting, type Answered, type Failed, RESULT_TOOL, type Schema, VALUE_LIMIT } from "../wire.ts";
import { isLosslessCoercion, parseAt, parseContainer } from "./coercion.ts";
import * as prompts from "./prompts.ts";
import { needsWrapper, toParameters, withoutPatterns } from "./result-schema.ts";
import { type Accepted, toolCallsOf } from "./transcript.ts";

const INVALID_LIMIT = 5;
const TOO_DEEP = `The result nests more than ${DEPTH_LIMIT} levels deep.`;
const OUTPUT_LIMIT_HIT = "The reply was cut off by the model's output limit.";
/** The parameters for a text result. All agents share the object, because Pi compiles a validator for each one. */
const TEXT_PARAMETERS = toParameters({ type: "string", description: "The complete result." });

/** The stop reasons and errors with which Gemini, Bedrock and Groq discard a reply that the model wrote badly. */
const MALFORMED = new RegExp(
  "malformed_(function_call|response|tool_use|model_output)|unexpected_tool_call|too_many_tool_calls|" +
    "tool_use_failed|failed to call a function|tool call validation failed",
  "i",
);

type Arguments = ToolCall["arguments"];

/** Return the provider's reason if it discarded a reply as malformed. That is the model's fault, and not its own. */
export function malformation(reply: { stopReason?: string; errorMessage?: string }): string | undefined {
  return reply.stopReason === "error" ? MALFORMED.exec(reply.errorMessage ?? "")?.[0] : undefined;
}

/** One agent's result tool. `accepted` holds the result once a valid one has been submitted. */
export class ResultValidator {
  readonly tool: ToolDefinition;
  accepted: Accepted | undefined;
  /** Whether a person has typed steering that the model has not read yet. */
  isSteered = (): boolean => false;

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
      parameters: schema ? toParameters(schema) : TEXT_PARAMETERS,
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

  /** Count a reply if it is malformed, and reword its error so that Pi does not just ask again. Say whether it was. */
  countIfMalformed(reply: { stopReason?: string; errorMessage?: string }): boolean {
    const reason = malformation(reply);
    if (!reason) return false;
    reply.errorMessage = `The provider discarded the reply (${reason}).`;
    this.countErrors([reply.errorMessage]);
    return true;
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
    if (stopReason === "error") return prompts.MALFORMED; // `requireFinished` lets no other error through.
    const reminder = stopReason === "length" ? prompts.TOO_LONG : prompts.REMINDERS[this.#reminders++];
    if (reminder) return reminder;
    const said = text.trim().slice(0, 300);
    const message = `The agent never called ${RESULT_TOOL}, though it was reminded twice.`;
    throw new Failure("RESULT_INVALID", said ? `${message} It said: ${said}` : message);
  }

  /** Accept the arguments of a result call and return undefined, or return what is wrong with them. */
  async validate(sent: Arguments): Promise<string | undefined> {
    if (this.accepted) return prompts.ALREADY_ACCEPTED;
    if (nestsDeeperThan(DEPTH_LIMIT, sent)) return TOO_DEEP;
    if (this.#schema) return this.#propose(unwrap(sent, this.#schema));
    const coerced = this.#coerce(sent);
    return coerced ? this.#propose(coerced.result) : prompts.NOT_TEXT;
  }

  /** Have the daemon judge a value, and then each lossless coercion of it. Accept one, or return what is wrong. */
  async #propose(value: unknown): Promise<string | undefined> {
    if (nestsDeeperThan(DEPTH_LIMIT, value)) return TOO_DEEP;
    if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) {
      const message = "The agent's result is over 10 MB. Have it write a file, and return the path.";
      this.#exchange.halt(new Failure("RPC_LIMIT_EXCEEDED", message));
      return message;
    }
    const verdict = await this.#exchange.ask({ type: "proposed", value, isSteered: this.isSteered() });
    if (verdict?.type !== "verdict") return this.#schema ? prompts.NOT_RUN : this.#accept(value); // Text is valid.
    if (verdict.error === null) return this.#accept(value);
    if (verdict.isPostponed) {
      this.#postponement = verdict.error;
      return verdict.error;
    }
    let error: string | undefined = verdict.error;
    if (verdict.misquoted?.length) error += `. ${prompts.MISQUOTED}`;
    for (const coerced of [parseAt(value, verdict.misquoted ?? []), this.#coerceValue(value)]) {
      if (!isDeepStrictEqual(coerced, value)) error = await this.#propose(coerced);
      if (error === undefined || this.isPostponement(error)) break;
    }
    return error;
  }

  #accept(value: unknown): undefined {
    this.accepted = { value };
    this.#onAccepted(this.accepted);
  }

  /** Return Pi's coercion of a value if that is lossless, or else the value. */
  #coerceValue(value: unknown): unknown {
    if (this.#schema && !needsWrapper(this.#schema)) return this.#coerce(value as Arguments) ?? value;
    return (this.#coerce({ result: value } as Arguments) ?? { result: value }).result;
  }

  /** Coerce the arguments as Pi would, or return undefined if Pi refuses them or changes their meaning. */
  #coerce(sent: Arguments): Arguments | undefined {
    const call: ToolCall = { type: "toolCall", id: "", name: RESULT_TOOL, arguments: sent };
    const parameters = this.#schema ? withoutPatterns(toParameters(this.#schema)) : TEXT_PARAMETERS;
    try {
      const coerced = validateToolArguments({ ...this.tool, parameters }, call);
      return isLosslessCoercion(coerced, sent) ? coerced : undefined;
    } catch {
      return undefined;
    }
  }
}

/** Take a result out of its wrapper. A model may leave that out around an object, even one with its own `result`. */
function unwrap(sent: Arguments, schema: Schema): unknown {
  if (!needsWrapper(schema) || !Object.hasOwn(sent, "result")) return sent;
  const holdsObject = Object.keys(sent).length === 1 && isObject(parseContainer(sent.result) ?? sent.result);
  const isOwnProperty = schema.type === "object" && Object.hasOwn(Object(schema.properties), "result");
  return isOwnProperty && !holdsObject ? sent : sent.result;
}
