//go:build linux

package sandboxd_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	_ "embed"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

//go:embed testdata/registry.py
var registryProgram string

// selfSigned makes a folder with a key, and a certificate for *.example.com that is its own authority.
func selfSigned(t *testing.T) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, DNSNames: []string{"*.example.com"}, IsCA: true, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	folder := t.TempDir()
	put(t, folder+"/certificate.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate})))
	put(t, folder+"/key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	return folder
}

// lendToolchains mounts this machine's Go, Node and pip, which the test image lacks.
func lendToolchains(t *testing.T, spec *sandboxv1.Spec) {
	t.Helper()
	ask := func(program string, arguments ...string) string {
		output, err := exec.Command(program, arguments...).Output()
		if err != nil && os.Getenv("CI") == "" && os.Getenv("LONGHAUL_REQUIRE_DOCKER") == "" {
			t.Skipf("this test needs %s, which scripts/test provides: %v", program, err)
		}
		must(t, err)
		return strings.TrimSpace(string(output))
	}
	venv := t.TempDir()
	ask("python3", "-m", "venv", venv)
	// Debian's Node finds its parts by their full paths, so they keep their places, even in /usr.
	node := ask("node", "--print", "path.resolve(process.execPath, '../..')")
	for target, source := range map[string]string{
		node + "/bin":   node + "/bin",
		node + "/lib":   node + "/lib",
		node + "/share": node + "/share",
		"/opt/go":       ask("go", "env", "GOROOT"),
		"/opt/pip":      ask(filepath.Join(venv, "bin/python"), "-c", "import site; print(site.getsitepackages()[0])"),
	} {
		spec.Mounts = append(spec.Mounts, &sandboxv1.Mount{Source: source, Target: target, ReadOnly: true})
	}
	spec.Env = append(spec.Env, "PATH=/opt/go/bin:"+node+"/bin:$PATH", "PYTHONPATH=/opt/pip")
}

func TestRealToolsWorkThroughTheProxy(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	lendToolchains(t, spec)
	network, tls := sandboxtest.PublicNetwork(t), selfSigned(t)
	network.Serve(t, []string{"plain.example.com", "secure.example.com", "files.example.com"}, "--volume", tls+":/tls:ro", dockertest.Debian, "python3", "-c", registryProgram)
	spec.Network, spec.AllowHosts = network.Name, []string{"*.example.com"}
	spec.Mounts = append(spec.Mounts, &sandboxv1.Mount{Source: tls + "/certificate.pem", Target: "/ca.pem", ReadOnly: true})
	for _, name := range []string{"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "SSL_CERT_FILE", "PIP_CERT", "NODE_EXTRA_CA_CERTS"} {
		spec.Env = append(spec.Env, name+"=/ca.pem")
	}
	s := client.Start(t, spec)

	for scheme, host := range map[string]string{"http": "plain.example.com", "https": "secure.example.com"} {
		for tool, command := range map[string]string{
			"curl": `curl -sS $url/page`,
			"git": `git init -q mine; git -C mine -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m reached
				git -C mine push -qf $url/repo.git HEAD:main; git clone -q $url/repo.git; git -C repo log --format=%s`,
			"go":  `GOPROXY=$url/go GOSUMDB=off GOTOOLCHAIN=local go mod download example.com/greet@v1.0.0; cat go/pkg/mod/example.com/greet@v1.0.0/page`,
			"pip": `python3 -m pip install --disable-pip-version-check --trusted-host plain.example.com --index-url $url/pip --target . greet >&2; python3 -m greet`,
			"npm": `npm install --no-audit --no-update-notifier --registry $url/npm greet >&2; node -r greet -e ''`,
			"bun": `echo {} >package.json; bun add --registry $url/npm/ greet >&2; bun -e 'require("greet")'`,
		} {
			t.Run(tool+" over "+scheme, func(t *testing.T) {
				// A new HOME has no cache.
				s.Expect(t, "cd $(mktemp -d); HOME=$PWD url="+scheme+"://"+host+"; (set -e; "+command+") 2>log; [ $? = 0 ] || cat log", "reached")
			})
		}
	}
}
