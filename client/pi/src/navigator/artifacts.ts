/** Shows a run's artifacts (script, prompts, transcripts and results) in a built-in pager or the user's editor. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TUI } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { joined, oneLine, type Paint, plain, wrapped } from "../draw/text.ts";
import type { Artifact, GetArtifact, Tree } from "../protocol.ts";
import type { Session } from "../session.ts";
import { refreshOnChange, showScreen } from "./screen.ts";
import { Viewport } from "./scrolling.ts";

/** Wrapping more text than this on each refresh would cause a noticeable lag. */
const MAX_PAGER_CHARS = 200_000;

interface Host {
  session: Session;
  tui: TUI;
}

export async function openInEditor(host: Host, request: GetArtifact): Promise<void> {
  const { text, format } = await host.session.call("artifact", request);
  await openTextInEditor(host, `${request.kind}.${format}`, text);
}

/** Opens a read-only copy in the editor. Escape codes are removed, since the "editor" may pass them through. */
export async function openTextInEditor({ session, tui }: Host, name: string, text: string): Promise<void> {
  const editor = session.pi.getSettings().externalEditor?.trim() || process.env.VISUAL || process.env.EDITOR || "nano";
  const [program = "", ...args] = editor.split(" "); // Pi splits the setting in the same way.
  const folder = await mkdtemp(join(tmpdir(), "piewf-"));
  try {
    const file = join(folder, name);
    await writeFile(file, plain(text), { mode: 0o400 });
    tui.stop({ preserveScreen: true });
    try {
      await once(spawn(program, [...args, file], { stdio: "inherit", signal: session.signal }), "close");
    } catch (error) {
      throw new Error(`The editor did not start (${messageOf(error)}). Set Pi's externalEditor, $VISUAL or $EDITOR.`);
    } finally {
      tui.start();
      tui.requestRender(true);
    }
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** Shows an artifact scrolled to its end, and follows it as it grows. */
export async function openInPager(host: Host & { tree: Tree }, request: GetArtifact, title: string): Promise<void> {
  const { session } = host;
  let artifact = await session.call("artifact", request);
  await showScreen(session, {}, (frame) => {
    const { theme } = frame;
    const viewport = new Viewport(true);
    let laidOut: { text: string; width: number; lines: string[] } | undefined;
    refreshOnChange(session, frame, host.tree.run, async () => {
      artifact = await session.call("artifact", request);
    });
    return {
      title: () => joined([theme.bold(oneLine(title)), viewport.position && theme.fg("dim", viewport.position)], "  "),
      body(_, width, height) {
        if (laidOut?.text !== artifact.text || laidOut.width !== width) {
          laidOut = { text: artifact.text, width, lines: layOut(artifact, theme, width) };
        }
        return viewport.view(laidOut.lines, height);
      },
      hints: () => ({ "↑↓": "scroll", "g/G": "start/end", e: "editor", esc: "back" }),
      press(key) {
        if (key === "cancel" || key === "left") frame.close();
        else if (key === "editor") frame.runAction(() => openInEditor(host, request));
        else viewport.move(key);
      },
    };
  });
}

/** Wraps and styles an artifact. Pi's Markdown component would turn an agent's links into escape codes. */
function layOut({ text, format }: Artifact, paint: Paint, width: number): string[] {
  const cut = text.length - MAX_PAGER_CHARS;
  const lines = cut > 0 ? [paint.fg("dim", "… Press e to read the earlier text in the editor.")] : [];
  const add = (words: string, style = (line: string) => line, room = width) => {
    for (const line of wrapped(words, room)) lines.push(style(line));
  };
  let fence: string | undefined;
  let end = 0;
  for (const line of (text.trimEnd() || "Nothing yet.").split("\n")) {
    end += line.length + 1;
    const ticks = format === "md" ? /^`{3,}/.exec(line)?.[0] : undefined;
    if (ticks && (!fence || line === fence)) fence = fence ? undefined : ticks;
    else if (end <= cut) continue;
    else if (format !== "md") add(line.slice(-MAX_PAGER_CHARS));
    else if (fence)
      add(line.slice(-MAX_PAGER_CHARS), (code) => paint.fg("dim", "│ ") + paint.fg("toolOutput", code), width - 2);
    else if (line.startsWith("## ")) add(line.slice(3), (heading) => paint.fg("mdHeading", paint.bold(heading)));
    else if (/^\*\*[^*]+\*\*$/.test(line)) add(line.slice(2, -2), (lead) => paint.fg("accent", lead));
    else add(line.slice(-MAX_PAGER_CHARS));
  }
  return lines;
}
