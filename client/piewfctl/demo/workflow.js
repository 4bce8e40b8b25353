// Fixes each file in a worktree of its own. The tests, not the agent, say when a fix is done.
const ROUNDS = 3;

async function fix(file, branch) {
  const test = () =>
    shell('"$PYTHON" -B -m doctest "$FILE"', { label: `test ${file}`, env: { PYTHON: args.python, FILE: file } });
  const notes = [];
  let tests = await test();
  while (tests.exitCode !== 0 && notes.length < ROUNDS) {
    const task = prompt("Fix the bug in {file}, and leave its doctests alone. They fail like this:\n\n{failure}", {
      file,
      failure: tests.stdout + tests.stderr,
    });
    notes.push(await agent(task, { label: `fix ${file}`, model: args.model, tools: ["!*", "read", "edit"] }));
    tests = await test();
  }
  return { passed: tests.exitCode === 0, branch, notes };
}

phase("Fix");
const tasks = args.files.map((file) => {
  const name = file.replace(".py", "");
  return [name, () => withWorktree(name, ({ branch }) => fix(file, branch))];
});
const fixes = await parallel("bugs", Object.fromEntries(tasks));

phase("Sum up");
const summary = await agent(prompt("Sum up this work in two sentences:\n\n{fixes}", { fixes }), {
  label: "sum up",
  model: args.model,
  tools: ["!*"],
});
return { summary, fixes };
