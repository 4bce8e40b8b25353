/**
 * Decides what counts as an agent's result, and when to stop waiting for one.
 *
 * The daemon alone judges a value against the user's schema. It sees the value as the model sent it, and Pi's coercion
 * of it ("5" to 5) only after refusing that, so faithful coercion can rescue a result but never change a valid one.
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
import { DEPTH_LIMIT, nestsDeeperThan, RESULT_TOOL, type Schema, VALUE_LIMIT } from "../wire.ts";
import {
  ACCEPTED,
  ALREADY_ACCEPTED,
  NOT_RUN,
  NOT_TEXT,
  PREMATURE,
  REMINDERS,
  RESULT_DESCRIPTION,
  TOO_LONG,
} from "./prompts.ts";
import { isLosslessCoercion, isObjectSchema, wrapSchema } from "./result-schema.ts";
import { type Accepted, toolCallsOf } from "./transcript.ts";

const INVALID_LIMIT = 5;
/** Far more than any real result has, and far less than would exhaust the daemon's stack. */
const OUTPUT_LIMIT_HIT = "The reply was cut off by the model's output limit.";
/** One object for all agents, because Pi compiles a validator for each that it meets. */
const TEXT_PARAMETERS = wrapSchema({ type: "string", description: "The complete result." });

type Arguments = ToolCall["arguments"];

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

  constructor(schema: Schema | null, exchange: Exchange, onAccepted: (accepted: Accepted) => void) {
    this.#schema = schema;
    this.#exchange = exchange;
    this.#onAccepted = onAccepted;
    this.tool = {
      name: RESULT_TOOL,
      label: "Result",
      description: RESULT_DESCRIPTION,
      parameters: !schema ? TEXT_PARAMETERS : isObjectSchema(schema) ? schema : wrapSchema(schema),
      exposure: "model-only", // or a codemode script could call it, and the run would go on
      executionMode: "sequential",
      execute: async (_call, sent) => {
        const validationError = this.#premature ? PREMATURE : await this.validate(sent as Arguments);
        if (validationError !== undefined) throw new Error(validationError);
        return { content: [{ type: "text", text: ACCEPTED }], details: {}, terminate: true };
      },
    };
  }

  /** A result that comes with other calls is a guess at what they will return. Once, the model is told to look. */
  onReply(reply: AssistantMessage): void {
    const isResult = toolCallsOf(reply).map(({ name }) => name === RESULT_TOOL);
    const isMixed = reply.stopReason !== "length" && isResult.includes(true) && isResult.includes(false);
    this.#premature = isMixed && ++this.#mixedReplies === 1;
  }

  /** Pi would let a model get it wrong for ever. */
  onTurnEnd(reply: AssistantMessage, results: ToolResultMessage[]): void {
    if (this.accepted || this.#premature) return;
    const rejected = results.filter(({ toolName }) => toolName === RESULT_TOOL);
    if (reply.stopReason === "length") this.countTruncatedReply();
    else this.countErrors(rejected.map(({ content }) => contentText(content)));
  }

  countTruncatedReply(): void {
    this.countErrors([OUTPUT_LIMIT_HIT]);
  }

  countErrors(errors: string[]): void {
    this.#invalidResults += errors.length;
    if (this.#invalidResults >= INVALID_LIMIT) {
      const message = `The agent gave no valid result in ${INVALID_LIMIT} tries. The last: ${errors.at(-1)}`;
      this.#exchange.halt(new Failure("RESULT_INVALID", message));
    }
  }

  /** What to tell a model that has stopped without a result. */
  reminderAfter(stopReason: string | undefined, text: string): string {
    const reminder = stopReason === "length" ? TOO_LONG : REMINDERS[this.#reminders++];
    if (reminder) return reminder;
    const said = text.trim().slice(0, 300);
    const message = `The agent never called ${RESULT_TOOL}, though it was reminded twice.`;
    throw new Failure("RESULT_INVALID", said ? `${message} It said: ${said}` : message);
  }

  /** Accepts a call's arguments, or says what is wrong with them. */
  async validate(sent: Arguments): Promise<string | undefined> {
    if (this.accepted) return ALREADY_ACCEPTED;
    if (nestsDeeperThan(DEPTH_LIMIT, sent)) return `The result nests more than ${DEPTH_LIMIT} levels deep.`;
    if (!this.#schema) {
      const coerced = this.#coerce(sent);
      return coerced ? this.#propose(coerced.result) : NOT_TEXT;
    }
    const validationError = await this.#propose(this.#unwrap(sent));
    if (validationError === undefined || this.#exchange.failure) return validationError;
    const coerced = this.#coerce(sent);
    if (!coerced || isDeepStrictEqual(coerced, sent)) return validationError;
    return this.#propose(this.#unwrap(coerced));
  }

  /** A model may leave out the wrapper around an object, and that does no harm. */
  #unwrap(sent: Arguments): unknown {
    return this.#schema && !isObjectSchema(this.#schema) && Object.hasOwn(sent, "result") ? sent.result : sent;
  }

  /** The arguments as Pi would pass them to a tool, unless it would refuse them or change their meaning. */
  #coerce(sent: Arguments): Arguments | undefined {
    try {
      const coerced = validateToolArguments(this.tool, {
        type: "toolCall",
        id: "",
        name: RESULT_TOOL,
        arguments: sent,
      });
      return isLosslessCoercion(coerced, sent) ? coerced : undefined;
    } catch {
      return undefined;
    }
  }

  async #propose(value: unknown): Promise<string | undefined> {
    if (Buffer.byteLength(JSON.stringify(value)) > VALUE_LIMIT) {
      const message = "The agent's result is over 10 MB. Have it write a file, and return the path.";
      this.#exchange.halt(new Failure("RPC_LIMIT_EXCEEDED", message));
      return message;
    }
    if (this.#schema) {
      const verdict = await this.#exchange.ask({ type: "proposed", value });
      if (verdict?.type !== "verdict") return NOT_RUN;
      if (verdict.objection !== null) return verdict.objection;
    }
    this.accepted = { value };
    this.#onAccepted(this.accepted);
    return undefined;
  }
}
