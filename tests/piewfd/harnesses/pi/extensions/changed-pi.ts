/** Changes the real Pi in memory as a new release might. CHANGE names the change. It loads before the host. */

import { Agent } from "@earendil-works/pi-agent-core";
import { AgentSession, ExtensionRunner, SessionManager, SettingsManager } from "@earendil-works/pi-coding-agent";

// biome-ignore lint/suspicious/noExplicitAny: these are Pi's private members
type Any = any;

function wrap(prototype: Any, name: string, wrapper: (self: Any, original: Any, ...parameters: Any[]) => unknown) {
  const original = prototype[name];
  prototype[name] = function (...parameters: unknown[]) {
    return wrapper(this, original.bind(this), ...parameters);
  };
}

/** The loop of a session, but not that of a bare agent, loses `prepareRequest`, so the check at the start passes. */
function skipInSessions(alsoChange: (session: Any) => void) {
  wrap(AgentSession.prototype, "prompt", (session, prompt, ...parameters) => {
    wrap(session.agent, "createLoopConfig", (_, create, options) => ({ ...create(options), prepareRequest: null }));
    alsoChange(session);
    return prompt(...parameters);
  });
}

const CHANGES: Record<string, (member: string) => void> = {
  removePersist: () => Reflect.deleteProperty(SessionManager.prototype, "_persist"),
  removeRetrySettings: () => Reflect.deleteProperty(SettingsManager.prototype, "getRetrySettings"),
  skip: (member) =>
    wrap(Agent.prototype, "createLoopConfig", (_, create, options) => ({ ...create(options), [member]: undefined })),
  skipInSessions: () => skipInSessions(() => {}),
  skipBothInSessions: () =>
    skipInSessions((session) => {
      session.agent.streamFunction = (...request: unknown[]) => session.modelRuntime.streamSimple(...request);
    }),
  skipCompactionEvent: () =>
    wrap(ExtensionRunner.prototype, "hasHandlers", (_, has, type) => type !== "session_before_compact" && has(type)),
};

export default function () {
  const [change = "", member = ""] = `${process.env.CHANGE}`.split(" ");
  CHANGES[change]?.(member);
}
