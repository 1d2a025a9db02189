package tools

import (
	"sync"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Files remembers files as the model last saw them. Its zero value is ready to use.
type Files struct {
	mu       sync.Mutex
	versions map[string]*transcriptv1.FileVersion
}

// Restore takes up what earlier results showed, when a session is opened.
func (f *Files) Restore(messages []*transcriptv1.Message) {
	for _, message := range messages {
		f.remember(message.GetSeen())
	}
}

func (f *Files) remember(versions []*transcriptv1.FileVersion) {
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.versions == nil {
		f.versions = map[string]*transcriptv1.FileVersion{}
	}
	for _, version := range versions {
		f.versions[version.GetPath()] = version
	}
}
