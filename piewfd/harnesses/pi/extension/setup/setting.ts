/** What an attempt's hooks and its transport have around them. */

import type { AgentInspectionMode, AgentTransport, WorkflowRunContext } from "pi-extensible-workflows";
import { LOCAL_TRANSPORT } from "pi-extensible-workflows";
import type { Exchange } from "../exchange.ts";
import { frozen } from "../preparation/context.ts";
import { loaded } from "../project/editions.ts";
import type { AgentCall, Converse } from "../wire.ts";
import { Ceiling } from "./ceiling.ts";
import type { Setting } from "./hooks.ts";

export async function settingOf(
  order: Converse,
  call: AgentCall,
  exchange: Exchange,
  { run, mode, local }: { run: WorkflowRunContext; mode: AgentInspectionMode; local?: AgentTransport },
): Promise<Setting> {
  const project = await exchange.patiently(loaded(order.project));
  const context = Object.freeze({
    run,
    mode,
    identity: frozen(call.identity),
    attempt: call.attempt,
    interrupted: frozen(call.interrupted),
    signal: exchange.signal,
    env: Object.freeze({ ...order.env }),
    [LOCAL_TRANSPORT]: local,
  });
  return {
    project,
    call,
    context,
    exchange,
    ceiling: new Ceiling(order.project, project.surveyed, call.excludedTools),
  };
}
