// Runs commands side by side. It has no agents, so it needs no Pi.
//   piewfctl run examples/checks.js --input '{"lint": "make lint", "test": "make test"}'
const checks = Object.entries(args).map(([name, command]) => [
  name,
  async () => {
    const { exitCode, stdout, stderr } = await shell(command, { timeoutMs: 30 * 60_000 });
    return exitCode === 0 ? { passed: true } : { passed: false, output: (stdout + stderr).slice(-2000) };
  },
]);
return parallel("checks", Object.fromEntries(checks));
