/**
 * Has Pi run the calls of a saved reply. Pi runs only calls that it has just received, so the reply stands in for the
 * provider's answer to the next request.
 *
 * Where Pi would save that answer, the transcript goes back to the original instead. So the reply is counted once, and
 * it stays as the provider signed it, after the same history. Until then, an interruption leaves it to be replayed.
 */

import { createAssistantMessageEventStream } from "@earendil-works/pi-ai";
import type { AgentSession } from "@earendil-works/pi-coding-agent";
import { rewindTo, type SavedReply } from "./transcript.ts";

export function replay(session: AgentSession, saved: SavedReply): void {
  const { agent, sessionManager: transcript } = session;
  const { streamFunction } = agent;
  const { appendMessage } = transcript;
  const copy = structuredClone(saved.message); // Pi and extensions change a reply in place

  agent.streamFunction = (...request) => {
    // A run keeps the function that it began with.
    if (agent.streamFunction === streamFunction) return streamFunction(...request);
    agent.streamFunction = streamFunction;
    const stream = createAssistantMessageEventStream();
    stream.push({ type: "done", reason: "toolUse", message: copy });
    return stream;
  };

  transcript.appendMessage = (message) => {
    if (message !== copy) return appendMessage.call(transcript, message);
    rewindTo(transcript, saved);
    session.refreshContext();
    return saved.id;
  };
}
