/** Runs a registered function for the daemon: its calls go to the daemon, and their outcomes come back. */

import { WorkflowError } from "pi-extensible-workflows";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { errorLocation, runInErrorScope } from "../extension-errors.ts";
import { cachedProject, runContext } from "../project/cache.ts";
import { withRegistry } from "../project/registry.ts";
import { deepFreeze } from "../util.ts";
import { type Done, type Invoke, VALUE_LIMIT } from "../wire.ts";
import { Body } from "./body.ts";

/** Run the requested function from the start, and return its result. */
export async function invoke(request: Invoke, exchange: Exchange): Promise<Done> {
  const { registry } = await exchange.waitFor(cachedProject(request.project));
  const found = registry.find("functions", request.name);
  if (!found) {
    const advice = "Restore it, and a retry goes on from where it was.";
    throw new Failure("MISSING_WORKFLOW", `No extension registers the function ${request.name} any more. ${advice}`);
  }

  const body = new Body(request.path, VALUE_LIMIT, (commands, delivered) =>
    exchange.send({ type: "commands", commands, delivered }),
  );
  const run = runContext(request.project, exchange, request.run);
  const onError = (message: string) => exchange.halt(new Failure("SCRIPT_ERROR", message));
  const asBody = <T>(work: () => T) => runInErrorScope([found.file], onError, work, body.unhandled);
  exchange.on("deliver", (outcome) => asBody(() => body.deliver(outcome))); // so that its rejections are the body's
  const work = () => body.run(found.member, deepFreeze(request.input), { run, settings: deepFreeze(request.settings) });
  try {
    const value = withRegistry(registry, [], () => asBody(work));
    return { type: "done", value: await Promise.race([value, exchange.halted.then((halt) => Promise.reject(halt))]) };
  } catch (error) {
    if (error instanceof Failure) throw error;
    if (error instanceof WorkflowError || Body.isOurs(error))
      throw new Failure(error.code, error.message.replace(`${error.code}: `, ""));
    const message = messageOf(error) + errorLocation(found.file, error);
    throw new Failure("SCRIPT_ERROR", `The function ${request.name}, of ${found.file}, threw: ${message}`);
  }
}
