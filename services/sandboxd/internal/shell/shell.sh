# Read by every shell that sandboxd holds open, after lh_mark is set. It needs a
# POSIX shell and the usual file utilities. The prefix keeps its names apart from
# the sandbox's environment.

# A command's `pkill sh` must not end the sandbox.
trap '' HUP INT TERM
# containerd closes a process's input once nothing holds its stream for errors open.
exec 5>&2 2>/dev/null

lh_path=$PATH:$HOME/.local/bin
PATH=/usr/bin:/bin:$PATH
lh_shell=$(command -v bash) || lh_shell=/bin/sh
lh_setsid=$(command -v setsid)
lh_top=$(pwd -P)

# lh_say puts a notice into the output: the mark, the words, and a NUL.
lh_say() { printf '\001%s%s\000' "$lh_mark" "$*"; }

# lh_run runs a command, which comes in pieces small enough for the environment.
# As an argument it would be limited to 128 KiB, and its `pkill -f` would find itself.
lh_run() {
	{
		read -r lh_pid lh_rest </proc/self/stat
		echo "$lh_pid"
		(
			trap - HUP INT TERM
			read -r lh_pid lh_rest </proc/self/stat
			# Without setsid the command stays in this shell's group.
			[ -n "$lh_setsid" ] && lh_group=$lh_pid || lh_group=$$
			# Past the relay, which the command may kill: this is the proof that it started.
			lh_say group "$lh_pid" "$lh_group" >&4
			# An empty line comes once the main shell can kill it.
			read -r lh_rest || exit
			exec 4>&- </dev/null
			lh_names= lh_text=
			for lh_piece; do
				lh_name=lh_piece${#lh_names}
				export "$lh_name=$lh_piece"
				lh_names="$lh_names $lh_name" lh_text="$lh_text\$$lh_name"
			done
			PATH=$lh_path
			exec $lh_setsid "$lh_shell" -c "lh_command=$lh_text; unset$lh_names; eval \"\$lh_command\"" "${lh_shell##*/}" 2>&1
		)
		lh_say exit $?
	} | {
		read -r lh_writer
		# The relay is killed if background jobs keep the pipe open. From then on
		# their output is thrown away, so that they neither block nor fill anything.
		(
			read -r lh_pid lh_rest </proc/self/stat
			lh_say relay "$lh_pid"
			exec cat
		) || {
			exec 3<&0
			cat <&3 >/dev/null 4>&- &
			lh_settle "$lh_writer" $!
		}
	}
	lh_say done
} 4>&1 5>&-

# lh_settle WRITER READER waits until a pipe's reader has ended, or waits for another writer than this one.
# On a busy machine a relay is also killed without need, and its successor would be left as a zombie.
lh_settle() {
	lh_tries=100
	while lh_born "$1" || { lh_born "$2" && [ "$lh_state" != S ]; }; do
		[ $((lh_tries -= 1)) -gt 0 ] || return
		sleep 0.01
	done
	lh_born "$2" || wait
}

# lh_kill kills a process, its group and its session: timeout(1) and job control
# make groups of their own. It uses only built-ins, so it works at the process limit.
lh_kill() {
	kill -9 "$1" "-$1"
	lh_session=$1
	for lh_stat in /proc/[0-9]*/stat; do
		read -r lh_rest <"$lh_stat" || continue
		# After the name come the state, the parent, the group and the session.
		set -- ${lh_rest##*) }
		[ "$4" != "$lh_session" ] || kill -9 "-$3"
	done
}

# lh_born PID finds a living process's state and when it began, which tells it from a later one with its ID.
lh_born() {
	read -r lh_rest <"/proc/$1/stat" || return
	set -- ${lh_rest##*) }
	lh_state=$1 lh_birth=${20}
	[ "$1" != Z ]
}

# lh_lives takes an entry of lh_watched, which is PID:BIRTH:LEADER.
lh_lives() { lh_born "${1%%:*}" && [ "${1%:*}" = "${1%%:*}:$lh_birth" ]; }

# lh_watch PID LEADER adds to what lh_leave ends, and forgets what has ended.
lh_watched=
lh_watch() {
	lh_kept=
	for lh_entry in $lh_watched; do
		! lh_lives "$lh_entry" || lh_kept="$lh_kept $lh_entry"
	done
	lh_watched=$lh_kept
	! lh_born "$1" || lh_watched="$lh_watched $1:$lh_birth:$2"
}

# lh_leave ends what runs in the foreground. The other shells then end with their input. They
# are not killed, since their children would stay as zombies where the first process reaps none.
lh_leave() {
	for lh_entry in $lh_watched; do
		! lh_lives "$lh_entry" || lh_kill "${lh_entry##*:}"
	done
}

# lh_background TERMINALS counts the living processes that the engine did not start. The main shell is one.
# If TERMINALS is true, so does every process that has a terminal.
lh_background() {
	lh_count=0 lh_terminals=$1
	for lh_stat in /proc/[0-9]*/stat; do
		read -r lh_rest <"$lh_stat" || continue
		set -- ${lh_rest##*) }
		"$lh_terminals" && [ "$5" != 0 ] || [ "$2" != 0 ] || continue
		[ "$1" = Z ] || lh_count=$((lh_count + 1))
	done
	lh_say done "$lh_count"
}

# lh_try runs a file operation, and reports its status and its standard error.
lh_try() {
	{ lh_error=$(
		exec 2>&1 >&3
		export LC_ALL=C
		"$@"
	); } 3>&1
	lh_status=$?
	lh_say done "$lh_status" "$lh_error"
	# Content that was not read must never be taken for commands.
	[ "$lh_status" != 99 ] || exit
}

lh_fail() {
	echo "$1" >&2
	exit 1
}

lh_regular() {
	[ ! -d "$1" ] || lh_fail 'Is a directory'
	[ -f "$1" ] || lh_fail 'Not a regular file'
}

lh_real_path() {
	readlink -fn "$1"
	printf '\000'
}

# lh_read PATH LINE BYTES prints the size and a newline, the real path and a NUL, and the content.
lh_read() {
	stat -L -c %s "$1" || exit
	lh_regular "$1"
	lh_real_path "$1"
	if [ "$2" -gt 1 ]; then
		true <"$1" && tail -n "+$2" "$1" | head -c "$3"
	else
		head -c "$3" "$1"
	fi
}

# lh_write PATH BYTES TEMPORARY-NAME prints how many hard links the file had and a newline,
# then its real path and the other links in the working folder, each with a NUL.
lh_write() {
	lh_file=$1 lh_links=0 lh_mode= lh_hard_links=1
	while [ -L "$lh_file" ]; do
		[ $((lh_links += 1)) -le 40 ] || lh_fail 'Too many levels of symbolic links'
		# The dot keeps a name's trailing newlines.
		lh_link=$(readlink -n "$lh_file" && echo .) || exit
		case $lh_link in
		/*) lh_file=${lh_link%.} ;;
		*) lh_file=${lh_file%/*}/${lh_link%.} ;;
		esac
	done
	lh_folder=${lh_file%/*}/
	if [ -e "$lh_file" ]; then
		lh_regular "$lh_file"
		# A rename would get past the file's own mode.
		true >>"$lh_file" && lh_stat=$(stat -c '%a %h %i %d' "$lh_file") || exit
		set -- "$@" $lh_stat
		lh_mode=$4 lh_hard_links=$5 lh_inode=$6 lh_device=$7
	elif [ ! -d "$lh_folder" ]; then
		mkdir -p "$lh_folder" || exit
	fi
	lh_new=$lh_folder$3
	[ -z "$lh_mode" ] || umask 077
	true >"$lh_new" || exit
	lh_say send
	# head succeeds when the sender dies halfway; busybox's also when the last bytes find no room.
	head -c "$2" >"$lh_new" && { [ "$(stat -c %s "$lh_new")" = "$2" ] || ! echo 'I/O error' >&2; } || {
		rm -f "$lh_new"
		exit 99
	}
	{ [ -z "$lh_mode" ] || chmod "$lh_mode" "$lh_new"; } && mv -f "$lh_new" "$lh_file" || {
		rm -f "$lh_new"
		exit 1
	}
	echo "$lh_hard_links"
	lh_real_path "$lh_file"
	if [ "$lh_hard_links" -gt 1 ] && [ "$lh_device" = "$(stat -c %d "$lh_top")" ]; then
		find "$lh_top" -xdev -inum "$lh_inode" -print0 | head -c 4096
	fi
	exit 0
}

# lh_list PATH COUNT prints the first hidden and the first other entries.
lh_list() {
	[ -d "$1" ] || stat "$1/." >/dev/null || exit
	true <"$1/." && cd -P "$1" || exit
	lh_most=$2
	lh_entries .*
	lh_entries *
}

lh_entries() {
	lh_count=0
	for lh_name; do
		case $lh_name in . | ..) continue ;; esac
		if [ -L "./$lh_name" ]; then
			lh_kind=l
		elif [ -f "./$lh_name" ]; then
			lh_kind=f
		elif [ -d "./$lh_name" ]; then
			lh_kind=d
		elif [ -e "./$lh_name" ]; then
			lh_kind=o
		else
			continue
		fi
		printf '%s%s/' "$lh_kind" "$lh_name"
		[ $((lh_count += 1)) -lt "$lh_most" ] || break
	done
}

lh_flags=${lh_setsid:++setsid}
[ ! -O "$HOME" ] || lh_flags=$lh_flags+own
lh_say ready "$lh_flags" "$HOME"
