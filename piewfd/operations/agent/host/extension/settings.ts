/** Pi's settings as they were when they were read. Sessions work on copies, so nothing reaches the user's files. */

import { getAgentDir, SettingsManager } from "@earendil-works/pi-coding-agent";

type Settings = ReturnType<SettingsManager["getGlobalSettings"]>;

export class SavedSettings {
  readonly problems: string[];
  readonly #global: Settings;
  readonly #project: Settings;
  readonly #trusted: boolean;

  constructor(cwd: string, trusted: boolean) {
    // The SDK trusts a project unless it is told otherwise.
    const files = SettingsManager.create(cwd, getAgentDir(), { projectTrusted: trusted });
    this.problems = files.drainErrors().map(({ path, scope, error }) => `${path ?? scope}: ${error.message}`);
    // Warming would spend while an agent waits at a gate, where no budget sees it.
    this.#global = { ...files.getGlobalSettings(), cacheWarming: "off" };
    this.#project = files.getProjectSettings();
    this.#trusted = trusted;
  }

  copy(changes: Settings = {}): SettingsManager {
    const texts = {
      global: JSON.stringify({ ...this.#global, ...changes }),
      project: JSON.stringify({ ...this.#project, ...changes }),
    };
    return SettingsManager.fromStorage(
      {
        withLock(scope, update) {
          texts[scope] = update(texts[scope]) ?? texts[scope];
        },
      },
      { projectTrusted: this.#trusted },
    );
  }
}
