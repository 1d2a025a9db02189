# shellcheck shell=bash
# Sourced by the other scripts. Keep all of them fit for macOS's bash 3.2.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Progress goes to standard error, because callers read standard output.
say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }

die() {
	say "$@"
	exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

debian_root() { [ "$(id -u)" = 0 ] && [ -f /etc/debian_version ] && have apt-get; }

# quietly runs a command and shows its output only if it fails.
quietly() {
	local output
	output=$("$@" 2>&1 </dev/null) && return
	printf '%s\n' "$output" >&2
	return 1
}

apt_get() { quietly env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=600 "$@"; }

# install_packages installs Debian packages. Where it may not, it names them and fails.
install_packages() {
	if ! debian_root; then
		say "please install: $*"
		return 1
	fi
	say "installing $*"
	# One unreachable source fails the update, but need not fail the install.
	apt_get update || true
	apt_get install -y --no-install-recommends "$@"
}

# need PROGRAM[:PACKAGE]... installs the packages of missing programs.
need() {
	local item missing=()
	for item; do
		have "${item%%:*}" || missing+=("${item#*:}")
	done
	[ ${#missing[@]} = 0 ] || install_packages "${missing[@]}"
}

# Root's programs are not always on root's PATH.
if debian_root; then PATH=$PATH:/usr/sbin:/sbin; fi

misuse() {
	say "$@"
	exit 2
}

# lock NAME serializes everything that changes the engine or cluster of that name, until the script exits.
lock() {
	exec 9>"/run/$1.lock"
	flock -n 9 && return
	say "waiting for another scripts/${0##*/}"
	flock 9
}

# names_folder PID FOLDER tells whether a process has a path in the folder among its arguments.
# After a crash, the ID in a pid file may have been given to another process.
names_folder() { [ -n "$1" ] && grep -qaF "$2/" "/proc/$1/cmdline" 2>/dev/null; }

# stop_process PID_FILE FOLDER stops the daemon that works in that folder, and waits for its end.
stop_process() {
	local pid tenths=0
	pid=$(cat "$1" 2>/dev/null) || return 0
	while names_folder "$pid" "$2"; do
		case $((tenths++)) in
		0) kill "$pid" 2>/dev/null || true ;;
		300) kill -KILL "$pid" 2>/dev/null || true ;;
		400) die "process $pid does not end" ;;
		esac
		sleep 0.1
	done
	rm -f "$1"
}

# free_port prints a port that nothing listens on, below those that Linux gives to outgoing connections.
free_port() {
	local port
	while port=$((20000 + RANDOM % 10000)) && [ -n "$(ss -Hltn "sport = :$port")" ]; do :; done
	echo $port
}

need_go() { have go || die "Go is not installed; get it from https://go.dev/dl/"; }

# select_engine points Docker's variables at the private engine, if that is the one in use.
select_engine() { eval "$("$root/scripts/engine" env)"; }

# select_cluster points kubectl and the tests at the test cluster.
select_cluster() { eval "$("$root/scripts/cluster" env)"; }

build_agentctl() {
	need_go
	go build -C "$root" -o bin/agentctl ./cmd/agentctl
}

# remove_homes removes the HOME volumes of the workspaces under the folder $1.
remove_homes() {
	local volume workspace
	docker volume ls --filter label=longhaul.workspace --format '{{.Name}} {{.Label "longhaul.workspace"}}' |
		while read -r volume workspace; do
			case $workspace in "$1"/*) docker volume rm "$volume" >/dev/null ;; esac
		done || true
}
