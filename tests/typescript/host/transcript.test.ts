/** What a session file says about interrupted work. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { fauxAssistantMessage, fauxToolCall } from "@earendil-works/pi-ai";
import { SessionManager } from "@earendil-works/pi-coding-agent";
import { CUT_OFF, NOT_RUN } from "../../../piewfd/harnesses/pi/extension/conversation/prompts.ts";
import {
  recordNote,
  replayableReply,
  unreadNotes,
} from "../../../piewfd/harnesses/pi/extension/conversation/transcript.ts";

/** The entries of one reply, which called each tool and got that error. */
function replyWith(errors: Record<string, string>) {
  const session = SessionManager.inMemory();
  session.appendMessage(fauxAssistantMessage(Object.keys(errors).map((name) => fauxToolCall(name, {}, { id: name }))));
  for (const [name, text] of Object.entries(errors)) {
    const result = { toolCallId: name, toolName: name, isError: true, timestamp: 0 };
    session.appendMessage({ role: "toolResult", content: [{ type: "text", text }], ...result });
  }
  return session.getBranch();
}

test("a reply is replayed only if no call that is unsafe to repeat has begun", () => {
  assert.ok(replayableReply(replyWith({ bash: NOT_RUN, write: NOT_RUN })));
  assert.ok(replayableReply(replyWith({ agent: CUT_OFF, write: NOT_RUN }), ["agent"]));
  assert.equal(replayableReply(replyWith({ bash: CUT_OFF, write: NOT_RUN })), undefined);
  assert.equal(replayableReply(replyWith({ agent: "It failed." }), ["agent"]), undefined);
});

test("a note that was sent twice and read once is still unread once", () => {
  const session = SessionManager.inMemory();
  recordNote(session, "Hurry.");

  assert.deepEqual(unreadNotes(["Hurry.", "Stop.", "Hurry."], session.getBranch()), ["Stop.", "Hurry."]);
});
