"""Scripts in Claude Code's dialect."""

META = "export const meta = {name: 'audit', description: 'Audits', whenToUse: 'Often', phases: [{title: 'Find'}]}\n"
DOWN = "@fail 400 1"
"""The provider refuses the first request for that task, for good."""

AUDIT = f"""{META}
    const FOUND = {{type: "object", properties: {{bugs: {{type: "array"}}}}, required: ["bugs"]}};
    const find = (area, extra) =>
      agent(`find ${{area}}\\n${{extra}}@result {{"bugs": ["${{area}}-bug"]}}`, {{schema: FOUND}});
    const found = await parallel([() => find("api", "{DOWN}\\n"), () => find("db", "")]);
    const bugs = found.filter(Boolean).flatMap((each) => each.bugs);
    const verdicts = await pipeline(bugs, (bug, _, index) => agent(`verify ${{bug}}`, {{label: `verify:${{index}}`}}));
    await agent("tidy up");
    return agent(`sum up ${{verdicts.length}}`);
"""


def save(world, name, body, folder=".claude/workflows"):
    return world.write(f"{folder}/{name}.js", META.replace("audit", name) + body)
