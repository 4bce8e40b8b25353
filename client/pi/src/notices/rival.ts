/**
 * Saying how to remove pi-extensible-workflows, whose tools have the names of ours.
 *
 * Pi exits as it starts if two extensions register one tool, before any event reaches either. So the advice is then the
 * last thing that the process writes. A Pi that meets the two on `/reload` carries on, and is told in its session.
 */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import {
  DefaultPackageManager,
  type ExtensionAPI,
  getAgentDir,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";

const RIVAL = "pi-extensible-workflows";
const REMOTE = /^(npm:|git:|(https?|ssh):\/\/)/;
const RIVALS_ADDRESS = new RegExp(`[:/]${RIVAL}(\\.git)?/?([@#].*)?$`);

type Package = { source: string; scope: string; installedPath?: string };

export function warnOfRival(pi: ExtensionAPI): void {
  const lastWords = (status: number) => {
    const text = status === 1 && advice(configured());
    if (text) console.error(`\n${text}`);
  };
  process.once("exit", lastWords);
  pi.on("session_start", (event, ctx) => {
    process.off("exit", lastWords);
    const text = event.reason !== "startup" && advice(loaded(pi));
    if (text) ctx.ui.notify(text, "warning");
  });
}

function configured(): Package[] {
  const [cwd, agentDir] = [process.cwd(), getAgentDir()];
  // The project may be untrusted, and listing packages can run `npmCommand`: of its settings, take only the list.
  const { packages } = SettingsManager.create(cwd, agentDir, { projectTrusted: true }).getProjectSettings();
  const settingsManager = SettingsManager.create(cwd, agentDir, { projectTrusted: false });
  const texts = {
    global: JSON.stringify(settingsManager.getGlobalSettings()),
    project: JSON.stringify({ packages }),
  };
  const copy = SettingsManager.fromStorage({ withLock: (scope, read) => void read(texts[scope]) });
  return new DefaultPackageManager({ cwd, agentDir, settingsManager: copy }).listConfiguredPackages();
}

/** Of two tools with one name Pi lists only the first, but it lists both commands. */
function loaded(pi: ExtensionAPI): Package[] {
  return [...pi.getAllTools(), ...pi.getCommands().filter(({ source }) => source === "extension")]
    .filter(({ name, sourceInfo }) => name.startsWith("workflow") && sourceInfo.origin === "package")
    .map(({ sourceInfo: { source, scope, baseDir } }) => ({ source, scope, installedPath: baseDir }));
}

function advice(packages: Package[]): string | undefined {
  const commands = new Set(packages.filter(isRival).map(removal));
  if (commands.size === 0) return undefined;
  const lines = [`${RIVAL} is installed too. Pi cannot start with both it and piewf. Remove it with:`, ...commands];
  return lines.map((line) => line.replace(/\p{Cc}/gu, "\ufffd")).join("\n  ");
}

function isRival({ source, installedPath }: Package): boolean {
  if (REMOTE.test(source) && RIVALS_ADDRESS.test(source)) return true;
  try {
    return !!installedPath && JSON.parse(readFileSync(join(installedPath, "package.json"), "utf8")).name === RIVAL;
  } catch {
    return false; // A package needs no manifest.
  }
}

/** The settings hold a path as seen from their own folder, and `pi remove` would read it from the current one. */
function removal({ source, scope, installedPath }: Package): string {
  const word = REMOTE.test(source) ? source : (installedPath ?? source);
  const quoted = /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;
  return `pi remove ${scope === "project" ? "--local " : ""}${quoted}`;
}
