# shellcheck shell=bash
# Sourced after lib.sh by the checks that run the demo's task through a deployment.
# They set $scratch, and define agentctl, which runs in the folder $scratch/app.
# shellcheck disable=SC2154

sandbox=longhaul-test:debian

# build_demo TAG builds the services' image, and agentctl and the scripted model in $scratch/bin.
build_demo() {
	need_go
	need jq
	mkdir "$scratch/bin" "$scratch/app"
	"$root/scripts/image" "$1"
	CGO_ENABLED=0 go build -C "$root" -o "$scratch/bin" ./cmd/agentctl ./internal/demo/cmd/demomodel
	chmod 755 "$scratch/bin" "$scratch/bin/demomodel"
}

# run_demo FLAG...
run_demo() { agentctl run --model scripted-demo --context-window 5000 "$@" "Build the flashcard app."; }

# check_app tests the app that the latest session has left in $scratch/app.
check_app() {
	agentctl sessions list --json | jq -e '.[0].compactions >= 3' >/dev/null || die "the session has fewer than three compactions"
	quietly docker run --rm --network none --user "$(id -u):$(id -g)" --env HOME=/tmp \
		--volume "$scratch/app:/app" --workdir /app "$sandbox" bun test || die "the app's tests fail"
}
