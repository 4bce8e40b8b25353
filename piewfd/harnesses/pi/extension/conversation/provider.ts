/** What the daemon's governor is told of a provider: whose limits a model comes under, and how it refused. */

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
import { cachedProject } from "../project/cache.ts";
import { requireModel } from "../session/models.ts";
import type { Done, Identify, Refused } from "../wire.ts";
import { sessionUsage } from "./session.ts";

const SHORTEST_KEY = 8;
const IMMEDIATE_RETRY = { enabled: true, maxRetries: Number.POSITIVE_INFINITY, baseDelayMs: 0 };

export async function identifyAccount({ project, model: name }: Identify, exchange: Exchange): Promise<Done> {
  const { runtime } = (await exchange.waitFor(cachedProject(project))).models;
  const model = await exchange.waitFor(requireModel(runtime, name));
  const auth = await exchange.waitFor(authOf(runtime, model));
  const secret = auth ? [auth.apiKey, auth.headers] : getAgentDir();
  const value = {
    provider: model.provider,
    address: URL.parse(auth?.baseUrl ?? model.baseUrl)?.origin ?? model.provider, // a path or a query may hold a key
    credential: createHash("sha256").update(JSON.stringify(secret)).digest("hex").slice(0, 8),
  };
  return { type: "done", value };
}

/** A login's token changes with every refresh. A key that cannot be had is for the request itself to report. */
async function authOf(runtime: ModelRuntime, model: Model<Api>) {
  return runtime.isUsingOAuth(model.provider) ? undefined : (await runtime.getAuth(model).catch(() => {}))?.auth;
}

/**
 * Passes a session's errors to the daemon. For those that the governor sees to, Pi's retry is only the means of asking
 * again: it has no count and no delay, and the wait is at the gate before the request. Others keep the user's settings.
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

  async report(reply: AssistantMessage): Promise<void> {
    if (reply.stopReason !== "error" || isContextOverflow(reply, this.#session.model?.contextWindow)) return;
    reply.errorMessage = await this.#redactKey(reply.errorMessage ?? ""); // the attempt may yet fail with it
    this.#isGoverned = await this.#ask(reply.errorMessage, isRetryableAssistantError(reply));
  }

  /** The daemon knows only the secrets that are in the environment. */
  async #redactKey(text: string): Promise<string> {
    const { modelRuntime, model } = this.#session;
    const key = model && (await authOf(modelRuntime, model))?.apiKey;
    const isInEnvironment = Object.entries(process.env).some(([name, value]) => value === key && /KEY/.test(name));
    return key && key.length >= SHORTEST_KEY && !isInEnvironment ? text.replaceAll(key, "[its key]") : text;
  }

  async #ask(message: string, isTransient: boolean): Promise<boolean> {
    const report = {
      ...this.#response,
      message: message.slice(0, MESSAGE_LIMIT),
      isTransient,
      spent: sessionUsage(this.#session),
    };
    return (await this.#exchange.ask({ type: "refused", ...report }))?.type === "again";
  }
}
