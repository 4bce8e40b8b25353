// Generated, so errors name no line of it.
const results = [];
for (const name of args.worktrees) results.push(await land(name, args.options));
const refused = [...results.filter((each) => !each.landed).map((each) => each.message), ...args.refused];
if (refused.length === 0) return results;
const total = results.length + args.refused.length;
const count = total > 1 ? [`${refused.length} of ${total} worktrees did not land.`] : [];
// An error's length is limited, so only the first few have their output and their next steps.
const rest = refused.slice(6).map((each) => each.split("\n")[0]);
throw { code: "LAND_FAILED", message: [...count, ...refused.slice(0, 6), rest.join("\n")].join("\n\n").trimEnd() };
