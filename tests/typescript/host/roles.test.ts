/** Reading role files. */

import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { toPiTools } from "../../../piewfd/harnesses/pi/extension/roles/claude-agents.ts";
import {
  bundledLibrary,
  readLibrary,
  readRole,
  readSharedSettings,
} from "../../../piewfd/harnesses/pi/extension/roles/library.ts";

const folder = realpathSync(mkdtempSync(join(tmpdir(), "roles-")));
after(() => rmSync(folder, { recursive: true }));

function write(name: string, content: string | Buffer): string {
  const file = join(folder, name);
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(file, content);
  return file;
}

test("a role has its file's name, keys and body, and its extensions start at its folder", async () => {
  const text = '\ufeff---\nmodel: fast\nextensions: ["!./a.ts", "**/b.ts"]\nis_system_prompt: true\n---\n\nLook.\n';

  const role = await readRole(write("critic.md", text));

  assert.deepEqual([role.name, role.model, role.body, role.overrideSystemPrompt], ["critic", "fast", "Look.", true]);
  assert.deepEqual([role.extensions, role.warnings], [[`!${folder}/a.ts`, "**/b.ts"], []]);
});

const BAD_ROLES: [content: string | Buffer, reason: RegExp][] = [
  ["---\ntool: [read]\n---\n", /write `tool` as `tools`/],
  ["---\ntools: read\n---\n", /`tools` must be a list of selectors/],
  ["---\ntools: [“read”]\n---\n", /curly quotes/],
  ["---\nmodel: provider/model\n---\n", /provider\/model:thinking/],
  ["---\nthinking: high\n---\n", /part of `model`/],
  ["---\nmodel: fast\n", /no closing ---/],
  ["---\nmodel: fast\nmodel: slow\n---\n", /line 3 is not valid YAML/],
  [Buffer.from("Look.", "utf16le"), /not UTF-8/],
];
for (const [content, message] of BAD_ROLES) {
  test(`a role file is refused with ${message}`, async () => {
    await assert.rejects(readRole(write("bad.md", content)), { code: "INVALID_METADATA", message });
  });
}

test("a key that has no effect is a warning", async () => {
  const unknown = await readRole(write("unknown.md", "---\ndeniedTools: [bash]\n---\n"));
  const unfenced = await readRole(write("unfenced.md", "Look.\ntools: [read]\n"));

  assert.match(unknown.warnings.join(), /`deniedTools`.*To take a tool away/);
  assert.match(unfenced.warnings.join(), /`tools` on its line 2/);
});

test("shared settings may be missing, but not malformed", async () => {
  assert.equal(await readSharedSettings(join(folder, "missing.json")), undefined);
  await assert.rejects(readSharedSettings(write("torn.json", "{")), { code: "CONFIG_ERROR" });
  await assert.rejects(readSharedSettings(write("odd.json", '{"tool": []}')), { code: "INVALID_SETTINGS" });
});

test("the default roles are found", async () => {
  const names = [...(await bundledLibrary()).roles.keys()];

  assert.deepEqual(names, ["developer", "oracle", "researcher", "reviewer", "scout"]);
});

test("a project's role replaces the user's, and one bad file makes every role unusable", async () => {
  const places = { packaged: [], agentDir: join(folder, "user"), project: join(folder, "project") };
  write("user/pi-ext-roles/roles/scout.md", "The user's.");
  write("project/.pi/pi-ext-roles/roles/scout.md", "The project's.");
  assert.equal((await readLibrary(places)).roles.get("scout")?.body, "The project's.");

  write("user/pi-ext-roles/roles/bad.md", "---\n");
  const library = await readLibrary(places);

  assert.equal(library.roles.size, 0);
  assert.match(`${library.rolesError?.message}`, /bad\.md/);
});

test("Claude Code's tools are translated to Pi's", () => {
  assert.deepEqual(toPiTools("Read, Bash(git add, git commit) TodoWrite mcp__db"), ["read", "bash", "mcp__db"]);
});
