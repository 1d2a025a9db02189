package config

import (
	"path/filepath"
	"strings"

	"github.com/adrg/xdg"
)

// hostPath is a setting that names a file or a folder of this machine.
type hostPath struct {
	key  string
	path *string
}

// hostPaths are those that are set.
func (s *Settings) hostPaths() (set []hostPath) {
	all := []hostPath{
		{"data_dir", &s.DataDir}, {"workspace", &s.Workspace}, {"dockerfile", &s.Dockerfile},
		{"token_file", &s.TokenFile}, {"tls_ca", &s.TLSCA}, {"tls_cert", &s.TLSCert}, {"tls_key", &s.TLSKey},
	}
	for i := range s.Mounts {
		all = append(all, hostPath{"mount", &s.Mounts[i].Source})
	}
	for _, setting := range all {
		if *setting.path != "" {
			set = append(set, setting)
		}
	}
	return set
}

func (s *Settings) makeAbsolute(base string) (err error) {
	for _, setting := range s.hostPaths() {
		path := expandHome(*setting.path)
		if !filepath.IsAbs(path) {
			path = filepath.Join(base, path)
		}
		if *setting.path, err = filepath.Abs(path); err != nil {
			return err
		}
	}
	return nil
}

func expandHome(path string) string {
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		return filepath.Join(xdg.Home, path[1:])
	}
	return path
}

// resolve follows the links in as much of a clean path as exists. Unlike gitfiles.Resolve, it follows none that dangles.
func resolve(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve(parent), filepath.Base(path))
	}
	return path
}
