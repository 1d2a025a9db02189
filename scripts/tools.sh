# shellcheck shell=bash
# Sourced after lib.sh. Installs pinned tools in the user's cache folder, and puts them on PATH.

# pinned NAME VERSION GO_PACKAGE
pinned() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/longhaul/tools/$1-$2
	PATH=$prefix/bin:$PATH
	[ ! -x "$prefix/bin/$1" ] || return 0
	say "installing $1 $2"
	rm -rf "$prefix"
	# A ready build saves minutes of compiling.
	if have micromamba && quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "$1=$2"; then return; fi
	need_go
	quietly env GOBIN="$prefix/bin" GOWORK=off go install "$3@v$2"
}

need_buf() { pinned buf 1.66.0 github.com/bufbuild/buf/cmd/buf; }

need_golangci_lint() { pinned golangci-lint 2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint; }

need_grpcurl() { pinned grpcurl 1.9.3 github.com/fullstorydev/grpcurl/cmd/grpcurl; }

# need_conda PROGRAM PACKAGE takes a program from PATH, or else from conda-forge.
need_conda() {
	local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/longhaul/tools/$2
	PATH=$PATH:$prefix/bin
	! have "$1" || return 0
	have micromamba || die "please install $1; conda-forge has it in the package $2"
	say "installing $2"
	quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "$2"
}
