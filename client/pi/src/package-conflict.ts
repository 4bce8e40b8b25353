/**
 * Tells the user how to remove pi-extensible-workflows, whose tools have the same names as this extension's.
 *
 * If two extensions register the same tool, Pi exits during start-up before either gets an event, so the advice is
 * printed on exit. After `/reload` Pi keeps running, so the advice is shown in the session.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  DefaultPackageManager,
  type ExtensionAPI,
  getAgentDir,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";

const CONFLICTING = "pi-extensible-workflows";
const REMOTE = /^(npm:|git:|(https?|ssh):\/\/)/;
const CONFLICTING_ADDRESS = new RegExp(`[:/]${CONFLICTING}(\\.git)?/?([@#].*)?$`);

type Package = { source: string; scope: string; installedPath?: string };

/** Registers the handlers that show the advice, on a failed start-up or in a reloaded session. */
export function warnOfConflict(pi: ExtensionAPI): void {
  const onExit = (status: number) => {
    const text = status === 1 && advice(configuredPackages());
    if (text) console.error(`\n${text}`);
  };
  process.once("exit", onExit);
  pi.on("session_start", (event, ctx) => {
    process.off("exit", onExit);
    const text = event.reason !== "startup" && advice(loadedPackages(pi));
    if (text) ctx.ui.notify(text, "warning");
  });
}

/** Lists the packages in Pi's global and project settings, whether or not they were loaded. */
function configuredPackages(): Package[] {
  const [cwd, agentDir] = [process.cwd(), getAgentDir()];
  // The project may be untrusted and listing packages can run `npmCommand`, so read only its list of packages.
  const { packages } = SettingsManager.create(cwd, agentDir, { projectTrusted: true }).getProjectSettings();
  const settingsManager = SettingsManager.create(cwd, agentDir, { projectTrusted: false });
  const texts = {
    global: JSON.stringify(settingsManager.getGlobalSettings()),
    project: JSON.stringify({ packages }),
  };
  const copy = SettingsManager.fromStorage({ withLock: (scope, read) => void read(texts[scope]) });
  return new DefaultPackageManager({ cwd, agentDir, settingsManager: copy }).listConfiguredPackages();
}

/**
 * Lists the loaded packages that registered a `workflow…` tool or command. Commands are searched too because Pi lists
 * only one of two tools with the same name, but both of two commands.
 */
function loadedPackages(pi: ExtensionAPI): Package[] {
  return [...pi.getAllTools(), ...pi.getCommands().filter(({ source }) => source === "extension")]
    .filter(({ name, sourceInfo }) => name.startsWith("workflow") && sourceInfo.origin === "package")
    .map(({ sourceInfo: { source, scope, baseDir } }) => ({ source, scope, installedPath: baseDir }));
}

/** Returns the message that says how to remove the conflicting packages among these, if there are any. */
function advice(packages: Package[]): string | undefined {
  const commands = new Set(packages.filter(isConflicting).map(removeCommand));
  if (commands.size === 0) return undefined;
  const lines = [
    `${CONFLICTING} is installed too. Pi cannot start with both it and piewf. Remove it with:`,
    ...commands,
  ];
  return lines.map((line) => line.replace(/\p{Cc}/gu, "\ufffd")).join("\n  ");
}

/** Whether the package is pi-extensible-workflows, by its address or by the name in its `package.json`. */
function isConflicting({ source, installedPath }: Package): boolean {
  if (REMOTE.test(source) && CONFLICTING_ADDRESS.test(source)) return true;
  try {
    return (
      !!installedPath && JSON.parse(readFileSync(join(installedPath, "package.json"), "utf8")).name === CONFLICTING
    );
  } catch {
    return false; // A package needs no manifest.
  }
}

/** Builds the `pi remove` command. It uses the installed path, as the settings' path is relative to their folder. */
function removeCommand({ source, scope, installedPath }: Package): string {
  const target = REMOTE.test(source) ? source : (installedPath ?? source);
  const quoted = /^[\w@%+=:,./-]+$/.test(target) ? target : `'${target.replaceAll("'", `'"'"'`)}'`;
  return `pi remove ${scope === "project" ? "--local " : ""}${quoted}`;
}
