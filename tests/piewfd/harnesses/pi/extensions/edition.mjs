/** A module that Node could load by itself, and would then never read again. */

/** @param {import("@earendil-works/pi-coding-agent").ExtensionAPI} pi */
export default function (pi) {
  pi.on("before_agent_start", () => ({ systemPrompt: "first edition" }));
}
