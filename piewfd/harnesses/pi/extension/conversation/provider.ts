/** Tells the daemon's governor which provider account a model uses, and which errors the provider returns. */

import { createHash } from "node:crypto";
import {
  type Api,
  type AssistantMessage,
  isContextOverflow,
  isRetryableAssistantError,
  type Model,
  retryDelayMs,
} from "@earendil-works/pi-ai";
import { type AgentSession, getAgentDir, type ModelRuntime } from "@earendil-works/pi-coding-agent";
import { type Exchange, MESSAGE_LIMIT } from "../exchange.ts";
import {
  bedrockStatus,
  interceptSummaries,
  overrideRetrySettings,
  wrapOnProviderStreamEvent,
  wrapOnResponse,
} from "../pi-internals.ts";
import { formerKeys, noteRefusal, refreshIfStale } from "../project/credentials.ts";
import { cachedProject } from "../project/project.ts";
import { requireModel } from "../session/models.ts";
import type { Done, GetAccount, Refused } from "../wire.ts";
import { activityReporter } from "./activity.ts";
import { recordSummaryUsage, sessionUsage } from "./session.ts";

const SHORTEST_KEY = 8;
/** The variables from which a cloud's SDK learns who calls, and in which region, when Pi has no key for it. */
const CLOUD_IDENTITY = [
  ...["AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK", "AWS_REGION"],
  ...["GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"],
];

type ErrorResponse = Pick<Refused, "status" | "headers">;
/** An error that Codex sends over a WebSocket, in place of an HTTP response. Pi keeps only its message. */
type ErrorFrame = { type?: string; status_code?: number; error?: { message?: string; resets_at?: number } };

/** Return a model's provider, its address, and a hash of its credential. These make up an account. */
export async function identifyAccount({ project, model: name }: GetAccount, exchange: Exchange): Promise<Done> {
  const { runtime } = await exchange.waitFor(cachedProject(project));
  const model = await exchange.waitFor(requireModel(runtime, name));
  await exchange.waitFor(refreshIfStale(runtime, model.provider));
  const { auth, env } = (await exchange.waitFor(authOf(runtime, model))) ?? {};
  const identity = auth?.apiKey ? [] : CLOUD_IDENTITY.flatMap((name) => env?.[name] ?? process.env[name] ?? []);
  const secret = auth ? [auth.apiKey, auth.headers, ...identity] : getAgentDir();
  const value = {
    provider: model.provider,
    address: URL.parse(auth?.baseUrl ?? model.baseUrl)?.origin ?? model.provider, // A path or query may hold a key.
    credential: createHash("sha256").update(JSON.stringify(secret)).digest("hex").slice(0, 8),
  };
  return { type: "done", value };
}

/** Return a model's API key and headers, but not an OAuth token, which changes. A failure is left to the request. */
async function authOf(runtime: ModelRuntime, model: Model<Api>) {
  return runtime.isUsingOAuth(model.provider) ? undefined : runtime.getAuth(model).catch(() => undefined);
}

/**
 * Reports a session's provider errors to the daemon. If the governor handles an error, Pi retries at once and without
 * limit, and the waiting happens at the gate. Other errors follow the user's retry settings, as if they came alone.
 */
export class ProviderErrors {
  readonly #session: AgentSession;
  readonly #exchange: Exchange;
  #response: ErrorResponse = {};
  #frame: ErrorFrame | undefined;
  /** The retry settings for the request that has just failed. */
  #retry: object | undefined;
  /** The errors since the last reply that the governor did not handle. Pi's own count includes those that it did. */
  #faults = 0;

  constructor(session: AgentSession, exchange: Exchange) {
    this.#session = session;
    this.#exchange = exchange;
    const { agent, settingsManager: settings } = session;
    settings.applyOverrides({ retry: { provider: { maxRetries: 0 } } });
    // That setting does not reach the AWS SDK.
    if (session.model?.api === "bedrock-converse-stream") process.env.AWS_MAX_ATTEMPTS ??= "1";
    overrideRetrySettings(settings, () => this.#retry);
    wrapOnResponse(agent, (onResponse) => (response, model) => {
      const headers = Object.entries(response.headers).filter(([name]) => name.startsWith("retry-after"));
      this.#response = { status: response.status, headers: Object.fromEntries(headers) };
      return onResponse?.(response, model);
    });
    wrapOnProviderStreamEvent(agent, (onEvent) => (event, model) => {
      if ((event as ErrorFrame | undefined)?.type === "error") this.#frame = event as ErrorFrame;
      return onEvent?.(event, model);
    });
    interceptSummaries(agent, activityReporter(exchange), async (reply) => {
      recordSummaryUsage(session, reply);
      reply.errorMessage &&= await this.#redactKeys(reply.errorMessage);
    });
    session.subscribe((event) => {
      if (event.type === "compaction_end" && event.errorMessage) void this.#ask(event.errorMessage, false);
    });
  }

  beforeRequest(): void {
    [this.#response, this.#frame, this.#retry] = [{}, undefined, undefined];
  }

  /** Report a failed reply, unless the context overflowed, and decide whether and when Pi retries. */
  async report(reply: AssistantMessage): Promise<void> {
    const session = this.#session;
    if (reply.stopReason !== "error" || isContextOverflow(reply, session.model?.contextWindow)) return;
    const response = responseIn(this.#frame, reply) ?? { status: bedrockStatus(reply), ...this.#response };
    reply.errorMessage = await this.#redactKeys(reply.errorMessage ?? ""); // The attempt may fail with it.
    const isTransient = isRetryableAssistantError(reply);
    if (!isTransient || response.status === 401) noteRefusal(reply.provider);
    if (session.retryAttempt === 0) this.#faults = 0;
    const isGoverned = await this.#ask(reply.errorMessage, isTransient, response);
    this.#retry = isGoverned ? retryAfter(0) : this.#retryForFault();
  }

  #retryForFault(): object {
    const usual = this.#session.settingsManager.getRetrySettings();
    const mayRetry = usual.enabled && ++this.#faults <= usual.maxRetries;
    return mayRetry ? retryAfter(retryDelayMs(usual, this.#faults)) : { enabled: false };
  }

  /** Redact the model's API key and former ones. The daemon redacts a key that is in the environment. */
  async #redactKeys(text: string): Promise<string> {
    const { modelRuntime, model } = this.#session;
    const current = model && (await authOf(modelRuntime, model))?.auth.apiKey;
    const inEnvironment = Object.entries(process.env).flatMap(([name, value]) => (/KEY/.test(name) ? [value] : []));
    return [current ?? "", ...formerKeys]
      .filter((key) => key.length >= SHORTEST_KEY && !inEnvironment.includes(key))
      .reduce((rest, key) => rest.replaceAll(key, "[its key]"), text);
  }

  async #ask(error: string, isTransient: boolean, response: ErrorResponse = {}): Promise<boolean> {
    const report = { ...response, message: error.slice(0, MESSAGE_LIMIT), isTransient };
    const answer = await this.#exchange.ask({ type: "refused", ...report, spent: sessionUsage(this.#session) });
    return answer?.type === "retry";
  }
}

/** Return retry settings under which Pi retries after exactly this delay, however often it has done so. */
function retryAfter(delayMs: number): object {
  return { enabled: true, maxRetries: Number.POSITIVE_INFINITY, baseDelayMs: delayMs, maxAgentDelayMs: delayMs };
}

/** Return the response that a frame stands for, if the reply failed with it. Pi recovers from some by itself. */
function responseIn(frame: ErrorFrame | undefined, reply: AssistantMessage): ErrorResponse | undefined {
  const { status_code: status, error } = frame ?? {};
  if (!Number.isInteger(status) || !reply.errorMessage?.includes(error?.message ?? "")) return undefined;
  const resetsAt = error?.resets_at && new Date(error.resets_at * 1000);
  return { status, headers: resetsAt ? { "retry-after": resetsAt.toUTCString() } : {} };
}
