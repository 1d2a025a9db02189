# shellcheck shell=bash
# Sourced after lib.sh. Installs pinned tools in the user's cache folder, and puts them on PATH.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/longhaul

# pinned NAME VERSION GO_PACKAGE [--from-source]
pinned() {
	local prefix=$cache/tools/$1-$2
	PATH=$prefix/bin:$PATH
	[ ! -x "$prefix/bin/$1" ] || return 0
	say "installing $1 $2"
	rm -rf "$prefix"
	# A ready build saves minutes of compiling.
	if [ -z "${4:-}" ] && have micromamba && quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "$1=$2"; then return; fi
	need_go
	quietly env GOBIN="$prefix/bin" GOWORK=off go install "$3@v$2"
}

need_buf() { pinned buf 1.66.0 github.com/bufbuild/buf/cmd/buf; }

need_golangci_lint() { pinned golangci-lint 2.12.2 github.com/golangci/golangci-lint/v2/cmd/golangci-lint; }

need_grpcurl() { pinned grpcurl 1.9.3 github.com/fullstorydev/grpcurl/cmd/grpcurl; }

need_goreleaser() { pinned goreleaser 2.11.2 github.com/goreleaser/goreleaser/v2; }

# It shares no dependency's version with the product, and unoptimized it compiles in far less time.
need_kube_router() {
	GOFLAGS="'-gcflags=all=-dwarf=false -N -l'" CGO_ENABLED=0 \
		pinned kube-router 2.1.0 github.com/cloudnativelabs/kube-router/v2/cmd/kube-router --from-source
}

# need_conda PROGRAM PACKAGE[=VERSION=BUILD] takes a program from PATH, or else from conda-forge.
need_conda() {
	local package=${2%%=*}
	local prefix=$cache/tools/$package
	PATH=$PATH:$prefix/bin
	! have "$1" || return 0
	have micromamba || die "please install $1; conda-forge has it in the package $package"
	say "installing $package"
	rm -rf "$prefix"
	quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "$2"
}

need_llama_server() { need_conda llama-server 'llama.cpp=*=cpu*'; }

# From 1.35, a kubelet refuses a machine with cgroup v1.
kubernetes_version=1.34.3
kubernetes=$cache/tools/kubernetes-$kubernetes_version

# need_kubernetes provides the programs of a node, and kubectl.
need_kubernetes() {
	PATH=$kubernetes/bin:$PATH
	[ ! -e "$kubernetes/installed" ] || return 0
	have micromamba || die "please install micromamba, which fetches Kubernetes from conda-forge"
	say "installing Kubernetes $kubernetes_version"
	rm -rf "$kubernetes"
	quietly micromamba create --yes --prefix "$kubernetes" --channel conda-forge \
		kubernetes-{server,node,client}=$kubernetes_version etcd=3.4.16 cni-plugins=1.3.0 coredns=1.8.4
	touch "$kubernetes/installed"
}

need_python() {
	need python3
	# Debian ships the part of Python that makes a virtual environment apart.
	python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv
}

# need_pypi NAME REQUIREMENT... keeps PyPI packages in the virtual environment $cache/tools/NAME.
need_pypi() {
	local prefix=$cache/tools/$1
	shift
	[ "$(cat "$prefix/requirements" 2>/dev/null)" != "$*" ] || return 0
	need_python
	say "installing $*"
	python3 -m venv --clear "$prefix"
	quietly "$prefix/bin/pip" install "$@"
	echo "$*" >"$prefix/requirements"
}
