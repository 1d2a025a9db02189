# Stands in for git where /workspace is one folder of a repository. sandboxd sets subfolder and git_dir above.
#
# Git can only place a folder by its path, so commands that read run in a read-only view of the workspace
# under /repository. The repository's other folders are not there, and a private index tells git so.
PATH=$(printf %s ":$PATH:" | sed 's|:/opt/longhaul/bin:|:|g; s/^://; s/:$//')

# find_command prints git's subcommand, and goes where -C says.
find_command() {
	while [ $# -gt 0 ]; do
		case $1 in
		-C) cd -- "${2:-.}" 2>/dev/null && shift || return ;;
		-c) shift ;;
		--git-dir* | --work-tree*) return ;;
		-*) ;;
		*) command=$1 && return ;;
		esac
		[ $# -eq 0 ] || shift
	done
}

command= from=$PWD
find_command "$@"
here=$(pwd -P)
case $command in
blame | branch | cat-file | check-ignore | describe | diff | diff-files | diff-index | diff-tree | for-each-ref | grep | log | ls-files | \
	ls-tree | merge-base | name-rev | reflog | remote | rev-list | rev-parse | shortlog | show | show-ref | status | symbolic-ref | tag) ;;
*) here= ;;
esac
case "$here/ $* " in /workspace/*" --no-index "*) here= ;; /workspace/*) ;; *) here= ;; esac
if [ -z "$here" ] || [ -n "${GIT_DIR-}" ] || git rev-parse --git-dir >/dev/null 2>&1; then
	cd -- "$from" && exec git "$@"
fi

view=/repository/$subfolder
export GIT_DIR="$git_dir" GIT_WORK_TREE=/repository GIT_INDEX_FILE=/tmp/longhaul-index
if [ ! -e "$GIT_INDEX_FILE" ] || [ "$git_dir/index" -nt "$GIT_INDEX_FILE.made" ]; then
	(
		index=$GIT_INDEX_FILE GIT_INDEX_FILE=$GIT_INDEX_FILE.$$
		cd /repository && touch -r "$git_dir/index" "$index.made" && cp -p "$git_dir/index" "$GIT_INDEX_FILE" &&
			git ls-files -z -- . ":(exclude,literal)$subfolder" | git -c core.splitIndex=false update-index -z --skip-worktree --stdin &&
			mv "$GIT_INDEX_FILE" "$index"
	) || exit
fi

skip= past_command=
for word; do
	shift
	if [ -n "$skip" ]; then
		skip=
	elif [ -z "$past_command" ] && [ "$word" = -C ]; then
		skip=yes
	else
		[ "$word" != "$command" ] || past_command=yes
		case $word in /workspace | /workspace/*) word=$view${word#/workspace} ;; esac
		set -- "$@" "$word"
	fi
done
cd -- "$view${here#/workspace}" && exec git "$@"
