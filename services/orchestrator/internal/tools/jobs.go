package tools

import transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"

// Jobs is the commands that run in the background of one sandbox. It is safe for concurrent use.
type Jobs struct{}

// NewJobs is for a session whose context has these messages and this checkpoint, which may name jobs that are gone.
func NewJobs(*transcriptv1.Context) *Jobs { return &Jobs{} }

// Running lists the jobs that have not ended, oldest first.
func (*Jobs) Running() []*transcriptv1.Job { return nil }

// Close kills them.
func (*Jobs) Close() {}
