package rpc

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// minTokenLength keeps out tokens short enough to guess.
const minTokenLength = 16

// Access says how calls over TCP are protected, both those served and those made.
// Unix sockets and in-memory listeners use none of it, so the zero value suits them.
type Access struct {
	// Token is the secret that the services and their clients share.
	Token string
	// TLSCert and TLSKey name the PEM files that a service serves TLS with.
	TLSCert, TLSKey string
	// TLSCA names the PEM file of the authorities that a caller trusts; empty means the system's.
	TLSCA string
	// PrivateNetwork allows TCP in clear: a service without TLSCert listens so, and a caller without TLSCA dials so.
	PrivateNetwork bool
}

// AccessFromEnv reads LONGHAUL_TOKEN, LONGHAUL_TLS_CERT, LONGHAUL_TLS_KEY,
// LONGHAUL_TLS_CA and LONGHAUL_PRIVATE_NETWORK (true or 1).
func AccessFromEnv() Access {
	private, _ := strconv.ParseBool(os.Getenv("LONGHAUL_PRIVATE_NETWORK"))
	return Access{
		Token:          strings.TrimSpace(os.Getenv("LONGHAUL_TOKEN")),
		TLSCert:        os.Getenv("LONGHAUL_TLS_CERT"),
		TLSKey:         os.Getenv("LONGHAUL_TLS_KEY"),
		TLSCA:          os.Getenv("LONGHAUL_TLS_CA"),
		PrivateNetwork: private,
	}
}

// ReadToken reads a --token-file, without what editors put around the text.
func ReadToken(path string) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the token: %w", err)
	}
	token := strings.TrimSpace(string(text))
	if token == "" {
		return "", fmt.Errorf("%s holds no token; make one with: openssl rand -hex 32", path)
	}
	return token, nil
}

func readText(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

func (a Access) checkToken() error {
	switch {
	case a.Token == "":
		return errors.New("TCP needs a token, on loopback too; set LONGHAUL_TOKEN or --token-file, or use unix:PATH")
	case len(a.Token) < minTokenLength || strings.ContainsFunc(a.Token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("the token must be at least %d ASCII characters, without spaces; make one with: openssl rand -hex 32", minTokenLength)
	}
	return nil
}

// serverTLS returns nil for a service that listens in clear.
func (a Access) serverTLS() (*tls.Config, error) {
	if a.TLSCert == "" && a.TLSKey == "" && a.PrivateNetwork {
		return nil, nil
	}
	if a.TLSCert == "" || a.TLSKey == "" {
		return nil, errors.New("TCP needs TLS; give both --tls-cert and --tls-key, or neither and --private-network if nobody else can read this network")
	}
	cert, certErr := readText(a.TLSCert)
	key, keyErr := readText(a.TLSKey)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a PEM certificate and its key: %w", a.TLSCert, a.TLSKey, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}, nil
}

// clientTLS returns nil for a caller that dials in clear.
func (a Access) clientTLS() (*tls.Config, error) {
	if a.TLSCA == "" && a.PrivateNetwork {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if a.TLSCA == "" {
		return config, nil
	}
	authorities, err := readText(a.TLSCA)
	if err != nil {
		return nil, err
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("%s holds no PEM certificate; --tls-ca names that of the authority that signed the service's", a.TLSCA)
	}
	return config, nil
}
