/** A snapshot of Pi's settings. Sessions work on copies of it, so that nothing is written to the user's files. */

import { getAgentDir, hasTrustRequiringProjectResources, SettingsManager } from "@earendil-works/pi-coding-agent";
import type { Problem, Project } from "../wire.ts";

type Settings = ReturnType<SettingsManager["getGlobalSettings"]>;
type Folder = Pick<Project, "cwd" | "trusted" | "trustedByDefault">;

export class SettingsSnapshot {
  readonly problems: Problem[];
  readonly #global: Settings;
  readonly #project: Settings;
  readonly #folder: Folder;

  constructor(folder: Folder) {
    // The SDK trusts a project unless it is told otherwise.
    const files = SettingsManager.create(folder.cwd, getAgentDir(), { projectTrusted: isTrustedNow(folder) });
    this.problems = files
      .drainErrors()
      .map(({ path, scope, error }) => ({ kind: "settings", source: path ?? scope, message: error.message }));
    // Cache warming would spend money while an agent waits at a gate, where no budget counts it.
    this.#global = { ...files.getGlobalSettings(), cacheWarming: "off" };
    this.#project = files.getProjectSettings();
    this.#folder = folder;
  }

  /** Return an in-memory copy with `changes` applied. `cwd` is where the session works, which may be a worktree. */
  copy(changes: Settings = {}, cwd = this.#folder.cwd): SettingsManager {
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
      { projectTrusted: isTrustedNow({ ...this.#folder, cwd }) },
    );
  }
}

/** Whether a folder is still trusted. A checkout or an agent may have added files that Pi would ask about. */
function isTrustedNow({ cwd, trusted, trustedByDefault }: Folder): boolean {
  return trusted && !(trustedByDefault && hasTrustRequiringProjectResources(cwd));
}
