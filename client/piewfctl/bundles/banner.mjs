import { createRequire as createBundleRequire } from "node:module";

// biome-ignore lint/correctness/noUnusedVariables: inlined CommonJS packages reach Node's own modules through it
const require = createBundleRequire(import.meta.url);
