# shellcheck shell=sh
# Starts what OpenShell.command names. It runs in the sandbox, as `sh -c SCRIPT sh WORD...`.

# described reports whether the image knows a type of terminal.
described() {
	for entry in /etc/terminfo/*/"$1" /lib/terminfo/*/"$1" /usr/share/terminfo/*/"$1"; do
		[ ! -e "$entry" ] || return 0
	done
	return 1
}

if [ -t 0 ] && ! described "${TERM-}" && described xterm-256color; then
	export TERM=xterm-256color
fi

# No login shell, since /etc/profile would replace the sandbox's PATH.
program=$(command -v bash) || program=/bin/sh
case $# in
0) exec "$program" ;;
1) exec "$program" -c "$1" ;;
*) exec "$@" ;;
esac
