// The floor for agents: one-turn Pi SDK sessions in a warm Pi, with nothing recorded. Writes their time in seconds.
import { writeFileSync } from "node:fs";
import {
  createAgentSession,
  DefaultResourceLoader,
  getAgentDir,
  ModelRuntime,
  SessionManager,
  SettingsManager,
} from "@earendil-works/pi-coding-agent";

const { FLOOR_COUNT, FLOOR_WIDTH, FLOOR_REPORT } = process.env;

async function ask(modelRuntime: ModelRuntime, task: string): Promise<void> {
  const place = { cwd: process.cwd(), agentDir: getAgentDir() };
  const settingsManager = SettingsManager.create(place.cwd, place.agentDir);
  const resourceLoader = new DefaultResourceLoader({ ...place, settingsManager, noExtensions: true });
  await resourceLoader.reload();
  const sessionManager = SessionManager.inMemory();
  const { session } = await createAgentSession({
    ...place,
    modelRuntime,
    settingsManager,
    resourceLoader,
    sessionManager,
  });
  await session.prompt(task);
  if (session.getLastAssistantText() !== `echo:${task}`) throw new Error("The model did not answer.");
  session.dispose();
}

async function askAll(modelRuntime: ModelRuntime, count: number): Promise<void> {
  let next = 0;
  const lane = async () => {
    while (next < count) await ask(modelRuntime, `Task ${next++}`);
  };
  await Promise.all(Array.from({ length: Number(FLOOR_WIDTH) }, lane));
}

export default async function () {
  const modelRuntime = await ModelRuntime.create();
  await askAll(modelRuntime, Number(FLOOR_WIDTH));
  const began = performance.now();
  await askAll(modelRuntime, Number(FLOOR_COUNT));
  writeFileSync(String(FLOOR_REPORT), String((performance.now() - began) / 1000));
  process.exit(0);
}
