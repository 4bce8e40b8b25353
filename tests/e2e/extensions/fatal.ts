// Takes its host down whenever an agent whose task says "fatal" is about to ask the model.
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI) {
  pi.on("context", ({ messages }) => {
    if (messages.some((message) => message.role === "user" && JSON.stringify(message).includes("fatal"))) {
      process.exit(7);
    }
  });
}
