/** Has a session share the provider's prompt cache with other agents, and take turns with them to write it. */

import type { AgentMessage } from "@earendil-works/pi-agent-core";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { Exchange } from "../exchange.ts";
import { wrapOnPayload, wrapOnProviderStreamEvent, wrapTransformContext } from "../pi-internals.ts";
import { isObject } from "../util.ts";
import type { PromptPrefix } from "../wire.ts";
import { withFirstFolderLast, withMovesAsNotes } from "./layout.ts";
import { markSharedPrefixes, shareCacheKey } from "./payload.ts";
import { cacheKeyOf, prefixesOf } from "./prefixes.ts";

/** Rewrites a session's requests for the cache, and tells the daemon when each response begins. */
export class CacheSharing {
  readonly #session: AgentSession;
  readonly #exchange: Exchange;
  #isResponseAwaited = false;

  constructor(session: AgentSession, exchange: Exchange) {
    const { agent } = session;
    this.#session = session;
    this.#exchange = exchange;
    let shown: AgentMessage[] = [];
    wrapTransformContext(agent, (transform) => async (messages, signal) => {
      const noted = withMovesAsNotes(messages);
      shown = (await transform?.(noted, signal)) ?? noted;
      return this.#hasCache ? withFirstFolderLast(shown, messages) : shown;
    });
    wrapOnPayload(agent, (onPayload) => async (original, model) => {
      const payload = (await onPayload?.(original, model)) ?? original;
      shareCacheKey(payload, session.sessionId, () => cacheKeyOf(shown));
      markSharedPrefixes(payload);
      return payload;
    });
    // Anthropic says when it has read the prompt. Others answer before that, so their first content counts.
    wrapOnProviderStreamEvent(agent, (onEvent) => (event, model) => {
      if (isObject(event) && event.type === "message_start") this.#onResponseBegun();
      return onEvent?.(event, model);
    });
    agent.subscribe(({ type }) => {
      if (type === "message_update") this.#onResponseBegun();
    });
  }

  /** Return the next request's prefixes, for its gate. A model with no cache has none. */
  announce(messages: AgentMessage[]): PromptPrefix[] {
    const { model, thinkingLevel, systemPrompt } = this.#session;
    this.#isResponseAwaited = this.#hasCache;
    return this.#hasCache ? prefixesOf(messages, systemPrompt, [model?.provider, model?.id, thinkingLevel]) : [];
  }

  /** Whether Pi's catalog knows a lifetime or a price for the model's cache. */
  get #hasCache(): boolean {
    const { promptCache, cost } = this.#session.model ?? {};
    return Boolean(promptCache || cost?.cacheRead || cost?.cacheWrite);
  }

  #onResponseBegun(): void {
    if (this.#isResponseAwaited) this.#exchange.send({ type: "responding" });
    this.#isResponseAwaited = false;
  }
}
