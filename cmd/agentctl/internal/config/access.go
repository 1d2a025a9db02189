package config

import (
	"cmp"

	"github.com/longhaul/longhaul/internal/rpc"
)

// Access is how calls over TCP are protected. The settings beat the LONGHAUL_ variables that the services read too.
func (s *Settings) Access() (access rpc.Access, err error) {
	access = rpc.AccessFromEnv()
	access.TLSCA, access.TLSCert, access.TLSKey = cmp.Or(s.TLSCA, access.TLSCA), cmp.Or(s.TLSCert, access.TLSCert), cmp.Or(s.TLSKey, access.TLSKey)
	if s.PrivateNetwork != nil {
		access.PrivateNetwork = *s.PrivateNetwork
	}
	if s.TokenFile != "" {
		access.Token, err = rpc.ReadToken(s.TokenFile)
	}
	return access, err
}
