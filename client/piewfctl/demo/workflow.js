// Fixes each file in a worktree of its own, and lands it. The tests, not the agent, say when a fix is done.
const ROUNDS = 3;
const doctest = (file) => `${args.python} -B -m doctest ${file}`;

async function fix(file) {
  const test = () => shell(doctest(file), { label: `test ${file}` });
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
  return { passed: tests.exitCode === 0, notes };
}

phase("Fix");
const names = args.files.map((file) => file.replace(".py", ""));
const tasks = names.map((name) => [name, () => withWorktree(name, () => fix(`${name}.py`))]);
const fixes = await parallel("bugs", Object.fromEntries(tasks));

phase("Land");
for (const name of names.filter((each) => fixes[each].passed)) {
  const { landed, message } = await land(name, { check: doctest(`${name}.py`), message: `Fix the bug in ${name}.py` });
  fixes[name].landed = landed;
  if (!landed) log(message);
}

phase("Sum up");
const summary = await agent(prompt("Sum up this work in two sentences:\n\n{fixes}", { fixes }), {
  label: "sum up",
  model: args.model,
  tools: ["!*"],
});
return { summary, fixes };
