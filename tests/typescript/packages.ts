/** Lets Node's test runner find the packages that Pi supplies to its extensions. They are installed in `.ci`. */

import { registerHooks } from "node:module";

const installed = new URL("../../.ci/package.json", import.meta.url).href;
const workflowApi = new URL("../../protocol/piewf_protocol/modules/pi-extensible-workflows/", import.meta.url).href;

registerHooks({
  resolve(specifier, context, next) {
    if (specifier.startsWith("pi-extensible-workflows")) return next(specifier, { ...context, parentURL: workflowApi });
    const isFromPi = /^(@earendil-works\/|typebox)/.test(specifier) && !context.parentURL?.includes("/node_modules/");
    return next(specifier, isFromPi ? { ...context, parentURL: installed } : context);
  },
});
