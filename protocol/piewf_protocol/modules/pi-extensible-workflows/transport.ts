import type { AgentTransport } from "./agents.ts";

/** Under this key, a transport's context holds the local transport of its own attempt. */
export const LOCAL_TRANSPORT = Symbol.for("piewf.localTransport");

/** A Pi session in the agent host, which is what `agent.transport` is until a hook replaces it. */
export const localAgentTransport: AgentTransport = Object.freeze<AgentTransport>({
  id: "local",
  async createSession(prepared, context) {
    const local: AgentTransport | undefined = Reflect.get(Object(context), LOCAL_TRANSPORT);
    if (!local) throw new Error("localAgentTransport needs the context that your own createSession was given.");
    return local.createSession(prepared, context);
  },
});
