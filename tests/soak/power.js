// Agents and commands in two worktrees and in the launch folder. In a worktree each step appends a line, so a step that
// is lost or done twice shows. In the launch folder, which is never reset, each writes a file of its own.
const bash = (command) => `@tool bash ${JSON.stringify({ command })}`;

const work = async (place, write) => {
  for (const round of [1, 2]) {
    const name = `${args} ${place} ${round}`;
    const turns = ["a", "b", "c"].map((turn) => bash(write(`${round}${turn}`)));
    await agent([name, "@sleep 30", ...turns].join("\n"), { label: name });
    for (const step of ["x", "y", "z"]) {
      if ((await shell(write(`${round}${step}`))).exitCode !== 0) throw new Error("A command failed.");
    }
  }
};

const append = (line) => `echo ${line} >> steps`;
await parallel("places", {
  one: () => withWorktree("one", () => work("one", append)),
  two: () =>
    withWorktree("two", () => work("two", (line) => `${append(line)} && git add steps && git commit -qm ${line}`)),
  here: () => work("here", (line) => `mkdir -p out && echo ${line} > out/${args}-${line}`),
});
