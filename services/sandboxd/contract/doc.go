// Package contract holds the tests that any implementation of SandboxService
// must pass. They use nothing but its RPCs.
//
//	LONGHAUL_SANDBOX_ADDR=HOST:PORT go test -count=1 ./services/sandboxd/contract
//
// LONGHAUL_SANDBOX_WORKSPACE names a folder that the service may mount; the
// default is a temporary one on this machine. LONGHAUL_SANDBOX_IMAGE names the
// image, or LONGHAUL_SANDBOX_CONTAINER a running container to work in, whose user
// is not root. The token and TLS come from the variables that every client reads.
// Without an address, the tests run against sandboxd.
package contract
