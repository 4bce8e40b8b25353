/** Has a session share the provider's prompt cache with other agents, and take turns with them to write it. */

import type { Api, Model } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import type { Exchange } from "../exchange.ts";
import { type RequestGate, wrapTransformContext } from "../pi-internals.ts";
import { isObject } from "../util.ts";
import { withFirstFolderLast, withMovesAsNotes } from "./layout.ts";
import { markSharedPrefixes, shareCacheKey } from "./payload.ts";
import { cacheKeyOf, prefixesOf } from "./prefixes.ts";

export function sharePromptCache(session: AgentSession, gate: RequestGate, exchange: Exchange): void {
  const { agent } = session;
  let isAwaited = false;
  function onResponseBegun(): void {
    if (isAwaited) exchange.send({ type: "responding" });
    isAwaited = false;
  }

  wrapTransformContext(agent, (transform) => async (messages, signal) => {
    const noted = withMovesAsNotes(messages);
    const shown = (await transform?.(noted, signal)) ?? noted;
    return session.model && hasPromptCache(session.model) ? withFirstFolderLast(shown, messages) : shown;
  });

  gate.wrapRequests((send) => async (model, context, options) => {
    isAwaited = hasPromptCache(model) && options?.cacheRetention !== "none";
    if (isAwaited) {
      const prefixes = prefixesOf(context.messages, `${model.provider}/${model.id}:${options?.reasoning}`);
      if (!(await exchange.ask({ type: "requesting", prefixes }))) throw exchange.failure;
    }
    return send(model, context, {
      ...options,
      async onPayload(original, target) {
        const payload = (await options?.onPayload?.(original, target)) ?? original;
        shareCacheKey(payload, options?.sessionId, cacheKeyOf(context.messages));
        markSharedPrefixes(payload);
        return payload;
      },
      onProviderStreamEvent(event, target) {
        // Anthropic says when it has read the prompt. Others answer before that, so their first content counts.
        if (isObject(event) && event.type === "message_start") onResponseBegun();
        return options?.onProviderStreamEvent?.(event, target);
      },
    });
  });

  agent.subscribe(({ type }) => {
    if (type === "message_update") onResponseBegun();
  });
}

/** Whether Pi's catalog knows a lifetime or a price for the model's cache. */
function hasPromptCache({ promptCache, cost }: Model<Api>): boolean {
  return promptCache !== undefined || cost.cacheRead > 0 || cost.cacheWrite > 0;
}
