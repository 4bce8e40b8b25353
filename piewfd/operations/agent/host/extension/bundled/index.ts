/** The extensions that come with piewfd. Each uses only the public API, and gives way to a user's of the same name. */

import type { Registry } from "../registry/registry.ts";
import { reviewLoop } from "./review-loop.ts";

export function registerBundled(registry: Registry): void {
  if (!registry.find("functions", "reviewLoop")) registry.add(reviewLoop, "builtin:review-loop");
}
