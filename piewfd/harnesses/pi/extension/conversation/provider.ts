/** Tells the daemon's governor which provider account a model uses, and which errors the provider returns. */

import { createHash } from "node:crypto";
import {
  type Api,
  type AssistantMessage,
  isContextOverflow,
  isRetryableAssistantError,
  type Model,
} from "@earendil-works/pi-ai";
import { type AgentSession, getAgentDir, type ModelRuntime } from "@earendil-works/pi-coding-agent";
import { type Exchange, MESSAGE_LIMIT } from "../exchange.ts";
import { overrideRetrySettings, wrapOnResponse } from "../pi-internals.ts";
import { cachedProject } from "../project/project.ts";
import { requireModel } from "../session/models.ts";
import type { Done, GetAccount, Refused } from "../wire.ts";
import { sessionUsage } from "./session.ts";

const SHORTEST_KEY = 8;
const IMMEDIATE_RETRY = { enabled: true, maxRetries: Number.POSITIVE_INFINITY, baseDelayMs: 0 };

/** Return a model's provider, its address, and a hash of its credential. Rate limits are shared by these. */
export async function identifyAccount({ project, model: name }: GetAccount, exchange: Exchange): Promise<Done> {
  const { runtime } = await exchange.waitFor(cachedProject(project));
  const model = await exchange.waitFor(requireModel(runtime, name));
  const auth = await exchange.waitFor(authOf(runtime, model));
  const secret = auth ? [auth.apiKey, auth.headers] : getAgentDir();
  const value = {
    provider: model.provider,
    address: URL.parse(auth?.baseUrl ?? model.baseUrl)?.origin ?? model.provider, // A path or query may hold a key.
    credential: createHash("sha256").update(JSON.stringify(secret)).digest("hex").slice(0, 8),
  };
  return { type: "done", value };
}

/** Return a model's API key and headers, but not an OAuth token, which changes. A failure is left to the request. */
async function authOf(runtime: ModelRuntime, model: Model<Api>) {
  return runtime.isUsingOAuth(model.provider) ? undefined : (await runtime.getAuth(model).catch(() => {}))?.auth;
}

/**
 * Reports a session's provider errors to the daemon. If the governor handles an error, Pi retries at once and without
 * limit, and the waiting happens at the gate. Other errors follow the user's retry settings.
 */
export class ProviderErrors {
  readonly #session: AgentSession;
  readonly #exchange: Exchange;
  #response: Pick<Refused, "status" | "headers"> = {};
  #isGoverned = false;

  constructor(session: AgentSession, exchange: Exchange) {
    this.#session = session;
    this.#exchange = exchange;
    const { agent, settingsManager: settings } = session;
    settings.applyOverrides({ retry: { provider: { maxRetries: 0 } } });
    overrideRetrySettings(settings, () => (this.#isGoverned ? IMMEDIATE_RETRY : undefined));
    wrapOnResponse(agent, (onResponse) => (response, model) => {
      const headers = Object.entries(response.headers).filter(([name]) => name.startsWith("retry-after"));
      this.#response = { status: response.status, headers: Object.fromEntries(headers) };
      return onResponse?.(response, model);
    });
    session.subscribe((event) => {
      if (event.type === "compaction_end" && event.errorMessage) void this.#ask(event.errorMessage, false);
    });
  }

  beforeRequest(): void {
    this.#response = {};
    this.#isGoverned = false;
  }

  /** Report a failed reply, unless the context overflowed, and note whether the governor handles it. */
  async report(reply: AssistantMessage): Promise<void> {
    if (reply.stopReason !== "error" || isContextOverflow(reply, this.#session.model?.contextWindow)) return;
    reply.errorMessage = await this.#redactKey(reply.errorMessage ?? ""); // The attempt may fail with it.
    this.#isGoverned = await this.#ask(reply.errorMessage, isRetryableAssistantError(reply));
  }

  /** Redact the model's API key, unless it is in the environment, in which case the daemon redacts it. */
  async #redactKey(text: string): Promise<string> {
    const { modelRuntime, model } = this.#session;
    const key = model && (await authOf(modelRuntime, model))?.apiKey;
    const isInEnvironment = Object.entries(process.env).some(([name, value]) => value === key && /KEY/.test(name));
    return key && key.length >= SHORTEST_KEY && !isInEnvironment ? text.replaceAll(key, "[its key]") : text;
  }

  async #ask(error: string, isTransient: boolean): Promise<boolean> {
    const report = { ...this.#response, message: error.slice(0, MESSAGE_LIMIT), isTransient };
    const answer = await this.#exchange.ask({ type: "refused", ...report, spent: sessionUsage(this.#session) });
    return answer?.type === "retry";
  }
}
