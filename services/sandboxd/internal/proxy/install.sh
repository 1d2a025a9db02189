# shellcheck shell=bash
# Sets the firewall, and writes Squid's files. The variables rules and squid_conf come before it.
set -e
cd /tmp

if [ ! -e hosts ]; then
	# A sandbox that runs as root can change these two, which it shares. It does not exist yet.
	cp /etc/hosts hosts
	sed -n 's/^nameserver/dns_nameservers/p' /etc/resolv.conf >resolvers.conf

	# The model reads these, and Squid's own are long.
	mkdir pages
	for page in /usr/share/squid/errors/templates/ERR_*; do
		echo "The sandbox's proxy could not fetch this from %H (%c)." >"pages/${page##*/}"
	done
	cp /usr/share/squid/errors/templates/error-details.txt pages
	echo "The sandbox may not reach %H on port %p: it is not among the allowed hosts." >pages/ERR_ACCESS_DENIED
	echo "The sandbox's proxy found no address for %H." >pages/ERR_DNS_FAIL
	echo "The sandbox's proxy could not connect to %H on port %p: %E" >pages/ERR_CONNECT_FAIL
	echo "The sandbox's proxy takes only http:// requests, and CONNECT for the rest." >pages/ERR_UNSUP_REQ
fi

printf '%s\n' "${squid_conf:?}" >squid.conf
printf '%s\n' "${rules:?}" | nft -f -
