/** Counts the sessions that survive a garbage collection. */

import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

const sessions: WeakRef<object>[] = [];

export default function (pi: ExtensionAPI) {
  pi.on("session_start", (_event, context) => void sessions.push(new WeakRef(context.sessionManager)));
  pi.registerTool({
    name: "count_sessions",
    label: "Count sessions",
    description: "Counts sessions",
    parameters: { type: "object" },
    async execute() {
      setFlagsFromString("--expose-gc");
      runInNewContext("gc")();
      const alive = sessions.filter((session) => session.deref());
      return { content: [{ type: "text", text: String(alive.length) }], details: {} };
    },
  });
}
