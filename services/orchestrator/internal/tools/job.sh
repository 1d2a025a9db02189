# shellcheck shell=sh
# Runs a job, and looks at it from another shell. $mark is in the environment of all that the job starts.

# job_run merges the command's output into standard output, and writes its exit code to standard error.
# Through cat, the job lasts as long as anything that it left running can still write.
job_run() {
	exec 3>&2 2>/dev/null
	shell=$(command -v bash) || shell=/bin/sh
	trap : INT
	{
		trap : INT
		# As an argument, the command would be found by its own `pkill -f`.
		# shellcheck disable=SC2016
		"$shell" -c 'lh_command=$LONGHAUL_COMMAND; unset LONGHAUL_COMMAND; eval "$lh_command"' "${shell##*/}" 2>&1 3>&-
		echo $? >&3
	} | {
		trap '' INT
		cat
	}
}

# job_stat FOLDER reads a process's facts, and fails for one that has ended.
job_stat() {
	read -r stat <"$1/stat" || return
	# shellcheck disable=SC2086
	set -- ${stat##*) }
	parent=$2 session=$4 used=$((${12} + ${13} + ${14} + ${15}))
	[ "$1" != Z ]
}

# job_pids goes by the mark, which a daemon keeps, and by the session, which a program with a new environment keeps.
job_pids() {
	# shellcheck disable=SC2154
	marked=$(grep -l "LONGHAUL_JOB=$mark" /proc/[0-9]*/environ)
	sessions=
	for environ in $marked; do
		job_stat "${environ%/*}" && [ "$session" -gt 1 ] && sessions="$sessions $session "
	done
	for folder in /proc/[0-9]*; do
		job_stat "$folder" || continue
		case "$sessions$marked" in *" $session "* | *"$folder/"*) echo "${folder#/proc/}" ;; esac
	done
}

# shellcheck disable=SC2086
job_interrupt() {
	pids=$(job_pids)
	kill -INT $pids
} 2>/dev/null

# job_kill stops them first, so that none starts another unseen.
# shellcheck disable=SC2086
job_kill() {
	for _ in 1 2 3 4 5; do
		pids=$(job_pids)
		[ -n "$pids" ] || break
		kill -STOP $pids
		pids=$(job_pids)
		kill -KILL $pids
	done
} 2>/dev/null

# job_look SECONDS waits, and then prints the clock ticks that the job has used, 1 if it reads its input, and a port that it listens on.
job_look() {
	sleep "$1"
	pids=$(job_pids) ticks=0 reads=0 port=0 parents='' files=''
	for pid in $pids; do
		job_stat "/proc/$pid" || continue
		ticks=$((ticks + used)) parents="$parents $parent " files="$files$(ls -l "/proc/$pid/fd")"
	done
	for pid in $pids; do
		# A parent that reads a pipe is more likely reading its child's output.
		case $parents in *" $pid "*) continue ;; esac
		job_stat "/proc/$pid" || continue
		[ "$pid" != "$session" ] || continue
		# Busybox's shell reads by polling.
		case $stat$(cat "/proc/$pid/wchan") in
		*pipe_read | *pipe_wait | *"(sh) "*poll*) [ "$(readlink "/proc/$pid/fd/0")" != "$(readlink "/proc/$session/fd/0")" ] || reads=1 ;;
		esac
	done
	for table in /proc/net/tcp /proc/net/tcp6; do
		while read -r _ address _ state _ _ _ _ _ inode _; do
			case $state$files in 0A*"socket:[$inode]"*) port=$((0x${address##*:})) ;; esac
		done <"$table"
	done
	echo "$ticks $reads $port"
} 2>/dev/null
