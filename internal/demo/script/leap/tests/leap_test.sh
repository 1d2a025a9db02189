expect() {
	got=$(sh leap.sh "$1")
	[ "$got" = "$2" ] || { echo "FAIL: $1 gave $got, not $2"; exit 1; }
}
expect 2023 no
expect 2024 yes
expect 2000 yes
expect 1900 no
echo "4 tests pass"
