/** A run's texts: in place, or in the person's editor. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { ExtensionAPI } from "@earendil-works/pi-coding-agent";
import type { TUI } from "@earendil-works/pi-tui";
import { messageOf } from "../daemon/errors.ts";
import { joined, oneLine, type Paint, plain, wrapped } from "../draw/text.ts";
import type { Artifact, GetArtifact } from "../protocol.ts";
import type { Session } from "../session.ts";
import { keepFresh } from "./refresh.ts";
import { show } from "./screen.ts";
import { Window } from "./scrolling.ts";

/** Wrapping more than this at each refresh would be felt. */
const MOST_IN_PLACE = 200_000;

interface Place {
  pi: ExtensionAPI;
  session: Session;
  tui: TUI;
}

/** The copy is made safe too, since an "editor" may be a pager that hands escape codes on. */
export async function openInEditor({ pi, session, tui }: Place, request: GetArtifact): Promise<void> {
  const { text, format } = await session.call("artifact", request);
  const editor = pi.getSettings().externalEditor?.trim() || process.env.VISUAL || process.env.EDITOR || "nano";
  const [program = "", ...args] = editor.split(" "); // as Pi reads it
  const folder = await mkdtemp(join(tmpdir(), "piewf-"));
  try {
    const file = join(folder, `${request.kind}.${format}`);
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

/** Opens at the end, and follows a text that still grows. */
export async function readInPlace(place: Place, request: GetArtifact, title: string): Promise<void> {
  const { session } = place;
  let artifact = await session.call("artifact", request);
  await show(session, (frame) => {
    const { theme } = frame;
    const window = new Window(true);
    let laidOut: { text: string; width: number; lines: string[] } | undefined;
    keepFresh(
      session,
      frame,
      (runId) => runId === request.runId,
      async () => {
        artifact = await session.call("artifact", request);
      },
    );
    return {
      title: () => joined([theme.bold(oneLine(title)), window.place && theme.fg("dim", window.place)], "  "),
      body(_, width, height) {
        if (laidOut?.text !== artifact.text || laidOut.width !== width) {
          laidOut = { text: artifact.text, width, lines: layOut(artifact, theme, width) };
        }
        return window.view(laidOut.lines, height);
      },
      hints: () => [
        ["↑↓", "scroll"],
        ["g/G", "start/end"],
        ["e", "editor"],
        ["esc", "back"],
      ],
      press(key) {
        if (key === "cancel" || key === "left") frame.close();
        else if (key === "editor") frame.attempt(() => openInEditor(place, request));
        else window.move(key);
      },
    };
  });
}

/** Not Pi's Markdown component, which would turn the links that an agent wrote into escape codes. */
function layOut({ text, format }: Artifact, paint: Paint, width: number): string[] {
  const cut = text.length - MOST_IN_PLACE;
  const lines = cut > 0 ? [paint.fg("dim", "… The editor has what came before.")] : [];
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
    else if (format !== "md") add(line.slice(-MOST_IN_PLACE));
    else if (fence)
      add(line.slice(-MOST_IN_PLACE), (code) => paint.fg("dim", "│ ") + paint.fg("toolOutput", code), width - 2);
    else if (line.startsWith("## ")) add(line.slice(3), (heading) => paint.fg("mdHeading", paint.bold(heading)));
    else if (/^\*\*[^*]+\*\*$/.test(line)) add(line.slice(2, -2), (lead) => paint.fg("accent", lead));
    else add(line.slice(-MOST_IN_PLACE));
  }
  return lines;
}
