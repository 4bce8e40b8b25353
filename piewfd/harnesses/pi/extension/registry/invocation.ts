/** Runs a registered function's body as a program: its calls go to the daemon, and their outcomes come back. */

import { WorkflowError } from "pi-extensible-workflows";
import { type Exchange, Failure, messageOf } from "../exchange.ts";
import { answeringFor } from "../faults.ts";
import { whereIn } from "../frames.ts";
import { frozen } from "../preparation/context.ts";
import { loaded } from "../project/editions.ts";
import { runContext } from "../project/runs.ts";
import { type Done, type Invoke, VALUE_LIMIT } from "../wire.ts";
import { Body } from "./body.ts";
import { registeringIn } from "./registrar.ts";

export async function invoke(order: Invoke, exchange: Exchange): Promise<Done> {
  const { registry } = await exchange.patiently(loaded(order.project));
  const found = registry.find("functions", order.name);
  if (!found) {
    const advice = "Restore it, and a retry goes on from where it was.";
    throw new Failure("MISSING_WORKFLOW", `No extension registers the function ${order.name} any more. ${advice}`);
  }

  const body = new Body(order.path, VALUE_LIMIT, (sayings, handed) =>
    exchange.report({ type: "stepped", sayings, handed }),
  );
  const run = runContext(order.project, exchange, order.run);
  const onFault = (fault: string) => exchange.halt(new Failure("SCRIPT_ERROR", fault));
  const asBody = <T>(work: () => T) => answeringFor([found.file], onFault, work, body.unhandled);
  exchange.listen("hand", (hand) => asBody(() => body.hand(hand))); // a rejection belongs to whoever makes it
  const work = () => body.run(found.member, frozen(order.input), { run, settings: frozen(order.settings) });
  try {
    const value = registeringIn(registry, [], () => asBody(work));
    return { type: "done", value: await Promise.race([value, exchange.halted.then((halt) => Promise.reject(halt))]) };
  } catch (error) {
    if (error instanceof Failure) throw error;
    if (error instanceof WorkflowError || Body.isOurs(error))
      throw new Failure(error.code, error.message.replace(`${error.code}: `, ""));
    const fault = messageOf(error) + whereIn(found.file, error);
    throw new Failure("SCRIPT_ERROR", `The function ${order.name}, of ${found.file}, threw: ${fault}`);
  }
}
