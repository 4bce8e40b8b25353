/** A provider whose token service fails with the words that are stored as its refresh token. */
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";

export default function (pi: ExtensionAPI): void {
  for (const provider of ["down", "busy", "revoked"]) {
    pi.registerProvider(provider, {
      oauth: {
        name: provider,
        login: () => Promise.reject(new Error("Nobody logs in here.")),
        refreshToken: ({ refresh }) => Promise.reject(new Error(refresh)),
        getApiKey: ({ access }) => access,
      },
    });
  }
}
