/** `/workflow trajectory`: has the daemon serve the page, and opens it where there is a desktop. */

import { spawn } from "node:child_process";
import type { Session } from "../session.ts";
import { listRuns } from "./picker.ts";

export async function trajectory(session: Session): Promise<string> {
  const [first] = await listRuns(session, "workflow");
  const { url } = await session.call("trajectory.open", { runId: first?.runId, context: session.context() });
  const { BROWSER, DISPLAY, WAYLAND_DISPLAY } = process.env;
  if (session.ctx.hasUI && (BROWSER || DISPLAY || WAYLAND_DISPLAY)) {
    spawn(BROWSER || "xdg-open", [url], { detached: true, stdio: "ignore" })
      .on("error", () => {}) // the address is shown in any case
      .unref();
  }
  return `Trajectory: ${url}\nThe address lets one browser in. To turn the page off: piewfctl ui --stop`;
}
