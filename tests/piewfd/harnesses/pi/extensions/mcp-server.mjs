/** Not an extension: an MCP server on stdio, with one tool. */

import { createInterface } from "node:readline";

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  /** @type {Record<string, object>} */
  const results = {
    initialize: {
      protocolVersion: params?.protocolVersion,
      capabilities: { tools: {} },
      serverInfo: { name: "tides", version: "1" },
    },
    "tools/list": { tools: [{ name: "next", description: "The next tide", inputSchema: { type: "object" } }] },
    "tools/call": { content: [{ type: "text", text: "high at noon" }] },
  };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method] ?? {} }));
}
