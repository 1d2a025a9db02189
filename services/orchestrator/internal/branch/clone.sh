# The git commands for a private clone. It runs in the sandbox, as `sh -c SCRIPT sh FUNCTION ARGUMENT...`.
# BRANCH names the task's branch. SUBMODULES, MOUNTED and GIVEN hold paths in the clone, one a line.
set -euf
IFS='
'
command -v git >/dev/null || exit 90
cd /workspace
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_CONFIG_GLOBAL=/dev/null GIT_NO_REPLACE_OBJECTS=1 GIT_DEFAULT_REF_FORMAT=files GIT_TERMINAL_PROMPT=0 LC_ALL=C
# Where git is this old, GIT_CONFIG_GLOBAL means nothing to it.
HOME=/nonexistent

# The clone's settings are the model's. None of these may keep its work from being saved.
git() {
	command git -c core.hooksPath=/dev/null -c core.fsmonitor=false -c core.quotePath=false -c commit.gpgSign=false \
		-c submodule.recurse=false -c checkout.workers=0 "$@"
}

# keep gives a commit a ref, so that it outlasts a rebase, an undo and gc.
keep() { git show-ref -q --verify "refs/longhaul/$1" || git update-ref "refs/longhaul/$1" "$1"; }

# repository makes the repository at a path, unless it is there. A submodule's lies in its parent's, as usual.
repository() {
	if [ "$1" = . ]; then
		git init -q ${2:+--object-format="$2"}
		return
	fi
	[ ! -e "./$1/.git" ] || return 0
	mkdir -p -- "$1"
	modules=$(git -C "$1" rev-parse --absolute-git-dir)/modules/$(git -C "$1" rev-parse --show-prefix)
	mkdir -p -- "$(dirname -- "$modules")"
	git init -q ${2:+--object-format="$2"} --separate-git-dir="${modules%/}" -- "$1"
}

# create takes a path, a hash's name, the folders to borrow from and the shallow commits. Its input is ignore rules.
create() {
	unlock
	repository "$1" "$2"
	cd -- "./$1"
	own=$(git rev-parse --absolute-git-dir)
	mkdir -p "$own/info"
	cat >"$own/info/exclude"
	printf '%s' "$3" >"$own/objects/info/alternates"
	[ -z "$4" ] || printf '%s\n' "$4" >"$own/shallow"
	git config user.name "$USER_NAME"
	git config user.email "$USER_EMAIL"
	git config gc.auto 0
	# No one is there to close an editor.
	git config core.editor true
}

# receive reads a pack.
receive() {
	if [ -e "./$1/.git" ]; then
		git -C "./$1" index-pack --stdin --fix-thin >/dev/null
	fi
}

# refs reads commands for update-ref. It notes them, to tell the user's tags from the model's.
refs() { tee -a .git/longhaul-refs | git update-ref --stdin; }

# unlock removes the locks that a killed git has left.
unlock() {
	set +f
	if [ -d .git ] && ! grep -qsx git /proc/[0-9]*/comm; then
		find .git -name objects -prune -o -type f -name '*.lock' -exec rm -f {} +
	fi
	set -f
}

# ignore keeps paths out of git's sight, and so out of the model's commits too.
ignore() {
	for rule in $(printf '%s\n' "$@" | sed 's/[][*?\\ ]/\\&/g'); do
		grep -qsxF -- "/$rule" .git/info/exclude || printf '\n/%s\n' "$rule" >>.git/info/exclude
	done
}

hide_mounted() {
	ignore $MOUNTED
	for path in $MOUNTED; do
		git ls-files -z -- ":(literal)$path" | git update-index -z --skip-worktree --stdin
	done
}

# The given files are kept here as the user had them. A fork gets a copy of .git, and so of them.
originals=.git/longhaul-given

# copy_file takes the folders to copy from and to, and a path in both.
copy_file() { mkdir -p "$(dirname "$2/$3")" && rm -f "$2/$3" && cp -p "$1/$3" "$2/$3"; }

# describe_file prints what tells two versions of a file apart.
describe_file() {
	[ ! -f "$1" ] || git hash-object --no-filters "$1"
	[ ! -x "$1" ] || echo executable
}

# give takes a folder with new versions of given files, and those of them that are executable.
# What the task has done to a file stays, unless the user has changed it too.
give() {
	folder=$1
	shift
	for path; do chmod +x "$folder/$path"; done
	ignore $GIVEN
	for path in $GIVEN; do
		if [ -f "$folder/$path" ] && [ "$(describe_file "$folder/$path")" != "$(describe_file "$originals/$path")" ]; then
			copy_file "$folder" . "$path" || exit
			copy_file "$folder" "$originals" "$path" || exit
		fi
	done
}

# restore_given puts back the given files that are gone. The task may have put something else in the way.
restore_given() {
	ignore $GIVEN
	for path in $GIVEN; do
		[ -e "./$path" ] || copy_file "$originals" . "$path" || :
	done
}

# tracked takes a commit and paths, and prints those that it has, each with a NUL.
tracked() {
	commit=$1
	shift
	git --literal-pathspecs ls-tree -z --name-only "$commit" -- "$@"
}

# committed_given takes a commit and the branch's last known one. It prints a given file that the task's commits since then hold.
committed_given() {
	[ -z "$GIVEN" ] || git rev-list --ignore-missing "$1" --not "$2" --remotes |
		git --literal-pathspecs diff-tree --stdin --root -r -c --no-commit-id --name-only --diff-filter=d -- $GIVEN | head -n 1
}

# reopen readies the clone for a new container, whose mounts may be new too.
reopen() {
	unlock
	hide_mounted
	restore_given
	# The user's gc may have removed what a deleted branch or tag named, and `git log --all` would fail on it.
	git for-each-ref --format='%(refname)' refs/heads refs/remotes refs/tags refs/longhaul | grep -vxF -- "refs/heads/$BRANCH" |
		git cat-file --batch-check | sed -n 's/^\(.*\) missing$/delete \1/p' | refs
}

# checkout puts the branch and the files at a commit. Ignored files stay. Its input is as for refs.
checkout() {
	unlock
	refs
	keep "$1"
	git update-ref "refs/heads/$BRANCH" "$1"
	git symbolic-ref HEAD "refs/heads/$BRANCH"
	rm -rf .git/rebase-merge .git/rebase-apply .git/sequencer
	[ -z "$MOUNTED" ] || git read-tree HEAD
	hide_mounted
	git reset -q --hard
	if [ "${2-}" = new ]; then
		# The user's own branch is no work of the task's, whatever becomes of it.
		for head in $(git for-each-ref --format='%(objectname)' refs/heads); do keep "$head"; done
	else
		git clean -qfd
	fi
	checkout_submodules
	restore_given
}

# checkout_submodules puts each at the commit that its parent's index names.
checkout_submodules() {
	for path in $SUBMODULES; do
		entry=$(git -C "./$(dirname -- "$path")" ls-files -s -- ":(literal)$(basename -- "$path")" 2>/dev/null) || continue
		case $entry in
		"160000 "*" 0	"*) commit=${entry#* } commit=${commit%% *} ;;
		*) continue ;;
		esac
		repository "$path"
		(
			git -C "./$(dirname -- "$path")" submodule -q init -- "$(basename -- "$path")" 2>/dev/null || :
			cd -- "./$path"
			keep "$commit"
			[ "$(git rev-parse -q --verify HEAD)" = "$commit" ] || git update-ref --no-deref HEAD "$commit"
			git reset -q --hard
		)
	done
}

# stage adds every change but mounted and given files, and repositories of which git would record only a hash.
stage() {
	set -- .
	for nested in $(git ls-files --others --exclude-standard | grep '/$'); do
		echo "unsaved the repository $prefix$nested"
		set -- "$@" ":(exclude,literal)$nested"
	done
	# Otherwise git stores its own copy of each borrowed file that is as young as the index.
	git update-index -q --unmerged --refresh >/dev/null || :
	git add -A -- "$@"
	for path in $MOUNTED; do
		case $path in "$prefix"*) git reset -q HEAD -- ":(literal)${path#"$prefix"}" ;; esac
	done
	[ -n "$prefix" ] || [ -z "$GIVEN" ] || git --literal-pathspecs reset -q HEAD -- $GIVEN
}

# unfinished prints what keeps a commit from being made here. A conflict counts as resolved once its markers are gone.
unfinished() {
	own=$(git rev-parse --absolute-git-dir)
	if [ -d "$own/rebase-merge" ] || [ -d "$own/rebase-apply" ] || [ -d "$own/sequencer" ]; then
		echo "a rebase or a cherry-pick is in progress${prefix:+ in $prefix}"
		return
	fi
	conflicts=
	for path in $(git ls-files -u | cut -f2- | uniq); do
		# A binary or a deleted file never had markers.
		if ours=$(git rev-parse -q --verify ":2:$path") && git rev-parse -q --verify ":3:$path" >/dev/null && [ -f "$path" ] && [ ! -L "$path" ] &&
			[ "$ours" != "$(git hash-object -- "$path")" ] && ! grep -qE '^(<{7}|>{7})' -- "$path"; then
			continue
		fi
		conflicts="${conflicts:+$conflicts, }$prefix$path"
	done
	[ -z "$conflicts" ] || echo "there are conflicts in $conflicts"
}

# commit_all commits what is uncommitted in the current repository.
commit_all() {
	stage
	if git rev-parse -q --verify MERGE_HEAD >/dev/null; then
		git commit -q --no-edit --cleanup=strip
	elif ! git diff --cached --quiet --ignore-submodules=dirty; then
		git commit -q --cleanup=whitespace -m "$1" -m "Committed by Longhaul at the end of $occasion."
	fi
	keep "$(git rev-parse HEAD)"
	! git rev-parse -q --verify refs/stash >/dev/null || echo "unsaved a stash${prefix:+ in $prefix}"
	for other in $(git for-each-ref --no-merged=HEAD --format='%(refname)' refs/heads 2>/dev/null); do
		[ -z "$(git rev-list -1 "$other" --not --remotes --glob='refs/longhaul/*' 2>/dev/null)" ] || echo "unsaved the branch ${other#refs/heads/}${prefix:+ in $prefix}"
	done
	tagged=$(sed -n 's/^update .* /^/p' .git/longhaul-refs 2>/dev/null |
		git rev-list -1 --ignore-missing --stdin --tags --not HEAD --branches --remotes --glob='refs/longhaul/*' 2>/dev/null) || :
	[ -z "$tagged" ] || echo "unsaved a commit that only a tag names${prefix:+ in $prefix}"
	for path in $(git ls-files -s | grep '^160000 ' | cut -f2-); do
		if [ -e "$path/.git" ] && ! printf '%s\n' "$SUBMODULES" | grep -qxF -- "$prefix$path" &&
			[ -n "$(git -C "./$path" rev-list -1 HEAD --not --remotes)" ]; then
			echo "unsaved the repository $prefix$path/"
		fi
	done
}

# pinned takes a commit and a submodule's path, and prints the submodule's commit in it, if any.
pinned() {
	at=$1 above=
	for module in $SUBMODULES; do
		case $2/ in "$module"/*) ;; *) continue ;; esac
		at=$(git -C "./$above" rev-parse -q --verify "$at:${module#"$above"}" 2>/dev/null) || return 0
		above=$module/
	done
	echo "$at"
}

# follow_parent takes the branch's last known commit and a submodule's path, and prints what is wrong, if anything.
# A merge or a rebase moves a submodule in the index alone, and a commit of its files would move it back.
follow_parent() {
	was=$(pinned "$1" "$2")
	named=$(git -C "./$(dirname -- "$2")" rev-parse -q --verify ":0:./$(basename -- "$2")") || return 0
	if [ "$named" = "$was" ] || git -C "./$2" merge-base --is-ancestor "$named" HEAD 2>/dev/null; then
		return 0
	fi
	[ "$(git -C "./$2" rev-parse HEAD)" = "$was" ] && git -C "./$2" checkout -q --detach "$named" 2>/dev/null ||
		echo "the submodule $2 lacks the commit that its parent now names"
}

# save commits everything, and prints lines that begin with tip, unfinished, unsaved, merged and took.
# It takes a commit's subject, the arguments of tip, and what has just ended.
save() {
	unlock
	prefix= occasion=$4
	problem=$(unfinished)
	if [ -z "$problem" ] && [ "$(git symbolic-ref -q HEAD)" != "refs/heads/$BRANCH" ]; then
		# Work that went on from the branch under another name is still the task's.
		if ! git rev-parse -q --verify "refs/heads/$BRANCH" >/dev/null || git merge-base --is-ancestor "refs/heads/$BRANCH" HEAD; then
			git update-ref "refs/heads/$BRANCH" HEAD
			git symbolic-ref HEAD "refs/heads/$BRANCH"
		else
			problem="HEAD has left the branch $BRANCH"
		fi
	fi
	innermost_first=
	for folder in $SUBMODULES; do
		[ -e "$folder/.git" ] || continue
		innermost_first=$folder$IFS$innermost_first prefix=$folder/
		problem=${problem:-$(cd -- "./$folder" && unfinished)}
		problem=${problem:-$(follow_parent "$3" "$folder")}
	done
	if [ -z "$problem" ]; then
		for folder in $innermost_first; do
			prefix=$folder/
			(
				cd -- "./$folder"
				commit_all "$1"
			)
		done
		prefix=
		commit_all "$1"
	else
		echo "unfinished $problem"
	fi
	tip "$2" "$3"
}

# tip prints the last lines of save. It takes a commit of the user's that
# the branch may have come to contain, and the branch's last known commit.
tip() {
	tip=$(git rev-parse --verify "refs/heads/$BRANCH")
	keep "$tip"
	given=$(committed_given "$tip" "$2")
	if [ -n "$given" ]; then
		echo "unfinished the branch's new commits hold $given, which must stay out of git (rewrite them without it, and keep the file)"
		return
	fi
	[ -z "$1" ] || ! git merge-base --is-ancestor "$1" "$tip" || echo merged
	gained=$(git rev-list --count --ignore-missing "$tip" "^$2")
	[ "$gained" = "$(git rev-list --count --ignore-missing "$tip" --not "$2" --remotes ${1:+"$1"})" ] || echo took
	echo "tip $tip"
}

# merge takes a commit and a message. Conflicts are left for save to find.
merge() {
	keep "$1"
	git merge -q --ff --no-edit --no-autostash -m "$2" "$1" >&2 || [ -n "$(git ls-files -u)" ]
	checkout_submodules
}

# revert prints a commit that is the tip with the change from one commit to another. It touches no file.
revert() {
	export GIT_INDEX_FILE="/workspace/.git/index.revert"
	trap 'rm -f "$GIT_INDEX_FILE"' EXIT
	unlock
	git read-tree "$1"
	git diff-tree -p --binary "$2" "$3" | git apply --cached --whitespace=nowarn || exit 91
	git commit-tree -p "$1" -m "$4" "$(git write-tree)"
}

# compare takes two commits and options of git diff. Without the second commit it compares with the files.
compare() {
	from=$1 to=$2
	shift 2
	set -- --no-ext-diff --no-textconv --no-color --no-relative --ignore-submodules=dirty --src-prefix=a/ --dst-prefix=b/ "$@" "$from"
	if [ -z "$to" ]; then
		# The model may be using the index at this moment.
		scratch=$(mktemp /workspace/.git/index.XXXXXX)
		trap 'rm -f "$scratch"' EXIT
		cp -p .git/index "$scratch"
		export GIT_INDEX_FILE="$scratch"
		prefix=
		stage >/dev/null
	fi
	git diff "$@" "${to:---cached}" --
}

# merge_base prints the newest ancestor of a commit that any of the others has. It passes over those that are gone.
merge_base() {
	commit=$1
	shift
	git merge-base "$commit" $(git rev-list --no-walk --ignore-missing "$@")
}

# edited_from takes the user's commit on the task's branch, the tip, and the commit last agreed on, if any.
# It prints the commit that the user began from: a later one if the user has taken more of the task's work.
edited_from() {
	common=$(git merge-base "$1" "$2") || common=
	if [ -z "$3" ] || git merge-base --is-ancestor "$3" "$common" 2>/dev/null; then echo "$common"; else echo "$3"; fi
}

# extract takes two commits and a folder. It prints the paths that differ, and writes the second commit's files at them into the folder.
extract() {
	discard "$3"
	mkdir -p "$3"
	export GIT_INDEX_FILE="/workspace/.git/index.extract"
	trap 'rm -f "$GIT_INDEX_FILE"' EXIT
	unlock
	git read-tree "$2"
	git diff-tree -r -z --name-only --ignore-submodules=all --diff-filter=d "$1" "$2" | git checkout-index -z --stdin --prefix="$3/"
	git diff-tree -r -z --name-only --ignore-submodules=all "$1" "$2"
}

discard() { rm -rf -- "$1"; }

# list takes a folder.
list() {
	cd -- "./$1"
	git ls-files -z --cached --recurse-submodules
	git ls-files -z --others --exclude-standard
}

# bundle takes a path, a commit, and commits to leave out.
bundle() {
	cd -- "./$1"
	commit=$2
	shift 2
	keep "$commit"
	for have; do
		shift
		! git cat-file -e "$have^{commit}" 2>/dev/null || set -- "$@" "^$have"
	done
	git bundle create - "refs/longhaul/$commit" "$@"
}

"$@"
