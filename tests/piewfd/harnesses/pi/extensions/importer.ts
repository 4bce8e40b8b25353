// @ts-nocheck: the test writes the files that it imports

import commonJs from "./lib.cjs";
import plain from "./lib.js";
import module from "./lib.mjs";
import required from "./outer.cjs";
import imported from "./outer.mjs";
import json from "./words.json";

export default function (pi) {
  const words = [json, required, module, imported, commonJs, plain].map((each) => each[0]);
  pi.on("before_agent_start", () => ({ systemPrompt: words.join(" ") }));
}
