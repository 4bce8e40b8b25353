// Generated, so errors name no line of it.
const results = [];
for (const name of args.worktrees) results.push(await land(name, args.options));
const refused = [...results.filter((each) => !each.landed).map((each) => each.message), ...args.refused];
if (refused.length === 0) return results;
const count = `${refused.length} of ${results.length + args.refused.length} worktrees did not land.`;
throw { code: "LAND_FAILED", message: [...(refused.length > 1 || results.length > 1 ? [count] : []), ...refused].join("\n\n") };
