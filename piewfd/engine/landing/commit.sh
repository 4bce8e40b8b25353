# Commits $tree on $parent with $message and the user's hooks, and prints the commit and what is left over.
# The hooks are run one by one, since `git commit` would also run `post-commit`, which may push what is not checked.
git read-tree -m -u HEAD "$tree" && git reset --quiet --soft "$parent" || exit 1
folder=$(git rev-parse --absolute-git-dir) && author=$(git var GIT_AUTHOR_IDENT) || exit 1
file=$folder/COMMIT_EDITMSG email=${author#*<}
hook() {
    GIT_AUTHOR_NAME=${author% <*} GIT_AUTHOR_EMAIL=${email%%>*} GIT_AUTHOR_DATE=@${author##*> } \
        GIT_INDEX_FILE=$folder/index GIT_EDITOR=: git hook run --ignore-missing "$@"
}
hook pre-commit && printf '%s\n' "$message" >"$file" || exit 1
hook prepare-commit-msg -- "$file" message && hook commit-msg -- "$file" || exit "$bad_message"
git -c core.hooksPath=/dev/null commit --quiet --no-gpg-sign --file "$file" || exit 1
git rev-parse HEAD && git status --porcelain
