import type { AgentTransport } from "./agents.ts";

/** The key under which a transport's context holds the local transport of its attempt. */
export const LOCAL_TRANSPORT = Symbol.for("piewf.localTransport");

/** The default transport, which runs a Pi session in the agent host. */
export const localAgentTransport: AgentTransport = Object.freeze<AgentTransport>({
  id: "local",
  async createSession(prepared, context) {
    const local: AgentTransport | undefined = Reflect.get(Object(context), LOCAL_TRANSPORT);
    if (!local) throw new Error("localAgentTransport needs the context that your own createSession was given.");
    return local.createSession(prepared, context);
  },
});
