// An agent works in a worktree until a test command passes. Your own checkout is not touched until you land.
//   piewfctl run examples/fix-until-green.js --input '{"test": "pytest -x"}'
//   piewfctl land RUN --check 'pytest -x'
return withWorktree("fix", async ({ branch }) => {
  for (let rounds = 0; ; rounds += 1) {
    const tests = await shell(args.test);
    if (tests.exitCode === 0 || rounds === 5) return { passed: tests.exitCode === 0, rounds, branch };
    const output = (tests.stdout + tests.stderr).slice(-20_000);
    await agent(prompt("Make these tests pass, without weakening them:\n\n{output}", { output }), {
      label: `fix, round ${rounds + 1}`,
      retries: 1,
    });
  }
});
