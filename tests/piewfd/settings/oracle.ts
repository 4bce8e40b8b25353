// For each pattern, the names that minimatch matches, and those that the host's own selectors do.

import { json } from "node:stream/consumers";
import { minimatch } from "../../../.ci/node_modules/minimatch/dist/esm/index.js";
import { select } from "../../../piewfd/harnesses/pi/extension/setup/selectors.ts";

const { names, patterns } = (await json(process.stdin)) as { names: string[]; patterns: string[] };
const options = { dot: true, nonegate: true, nocomment: true };
const answers = patterns.map((pattern) => ({
  minimatch: names.filter((name) => minimatch(name, pattern, options)),
  host: select(names, ["!*", pattern]),
}));
process.stdout.write(JSON.stringify(answers));
