package notify

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const maxURLBytes = 4096

// Allowed says which URLs the orchestrator may post to. The zero value allows none.
type Allowed struct {
	// All is for an orchestrator whose only client is the user who started it.
	All  bool
	urls []*url.URL
}

// Allow allows these URLs, and what lies under each whose path ends with a slash.
func Allow(urls []string) (allowed Allowed, err error) {
	for i, text := range urls {
		parsed, err := parse(text)
		if err != nil {
			return Allowed{}, fmt.Errorf("URL %d %w", i+1, err)
		}
		allowed.urls = append(allowed.urls, parsed)
	}
	return allowed, nil
}

// Check refuses a URL that is not allowed. An empty one asks for no message.
func (a Allowed) Check(text string) error {
	if text == "" {
		return nil
	}
	asked, err := parse(text)
	switch {
	case err != nil:
		return status.Errorf(codes.InvalidArgument, "Options.notify_url %v", err)
	case a.All || slices.ContainsFunc(a.urls, func(named *url.URL) bool { return covers(named, asked) }):
		return nil
	}
	return status.Error(codes.PermissionDenied,
		"Options.notify_url is not a URL that this orchestrator may post to; leave it out, or have its operator add it to LONGHAUL_ALLOW_NOTIFY")
}

// Digest stands, in the log, for a URL that the operator has named in full. It is nil for any other.
func (a Allowed) Digest(text string) []byte {
	if asked, err := parse(text); err == nil && a.Find(digest(asked)) != "" {
		return digest(asked)
	}
	return nil
}

// Find gives the URL that a Digest stands for; empty if the operator has not named it.
func (a Allowed) Find(wanted []byte) string {
	for _, named := range a.urls {
		if bytes.Equal(digest(named), wanted) {
			return named.String()
		}
	}
	return ""
}

func digest(named *url.URL) []byte {
	return new(sha256.Sum256([]byte(named.String())))[:]
}

// parse never quotes the URL, as url.Parse does. Its error completes a sentence.
func parse(text string) (*url.URL, error) {
	parsed, err := url.Parse(text)
	switch {
	case len(text) > maxURLBytes:
		return nil, fmt.Errorf("has %d bytes, and the limit is %d", len(text), maxURLBytes)
	case err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" || strings.Contains(text, " "):
		return nil, errors.New("is not an http or https URL; it should look like https://chat.example.com/hooks/KEY")
	}
	if _, err := strconv.ParseUint(parsed.Port(), 10, 16); parsed.Port() != "" && err != nil {
		return nil, errors.New("has a port above 65535")
	}
	if parsed.Path == "" {
		parsed.Path = "/"
	}
	return parsed, nil
}

func covers(named, asked *url.URL) bool {
	if named.Scheme != asked.Scheme || !strings.EqualFold(named.Host, asked.Host) || named.User.String() != asked.User.String() {
		return false
	}
	if named.RequestURI() == asked.RequestURI() {
		return true
	}
	// Servers differ in what they decode or strip before they resolve "..", so none of that may be there.
	rest, under := strings.CutPrefix(asked.EscapedPath(), named.EscapedPath())
	return under && strings.HasSuffix(named.Path, "/") && named.RawQuery == "" && !strings.ContainsAny(rest, "%;") && !strings.Contains(rest, "..")
}
