// Generated, so errors name no line of it.
const work = () => agent(args.prompt, args.options);
return args.worktree === undefined ? work() : withWorktree(args.worktree, work);
