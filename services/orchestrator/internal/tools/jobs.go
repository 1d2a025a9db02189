package tools

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxRunningJobs = 16
	// maxKeptJobs takes in those that have ended, whose output may be unread.
	maxKeptJobs = 32
	// maxJobCommandBytes stays below Linux's limit of 128 KiB for one environment variable.
	maxJobCommandBytes = 120 << 10
)

// Jobs is the commands that run in the background of one sandbox. It is safe for concurrent use.
type Jobs struct {
	// serverPatience is how long a wait lasts for a job that only listens on a port.
	serverPatience time.Duration

	mu     sync.Mutex
	kept   []*job
	lastID int32
}

var startedJob = regexp.MustCompile(`^\[job (\d{1,9}) started`)

// NewJobs is for a session whose context has these messages and this checkpoint, which may name jobs that are gone.
func NewJobs(earlier *transcriptv1.Context) *Jobs {
	jobs := &Jobs{serverPatience: 2 * time.Minute}
	for _, gone := range earlier.GetCompaction().GetCheckpoint().GetJobs() {
		jobs.lastID = max(jobs.lastID, gone.GetId())
	}
	for _, message := range earlier.GetMessages() {
		if match := startedJob.FindStringSubmatch(message.GetText()); match != nil {
			id, _ := strconv.ParseInt(match[1], 10, 32)
			jobs.lastID = max(jobs.lastID, int32(id))
		}
	}
	return jobs
}

// Running lists the jobs that have not ended, oldest first.
func (s *Jobs) Running() (running []*transcriptv1.Job) {
	for _, j := range s.all() {
		if !j.hasEnded() {
			running = append(running, &transcriptv1.Job{Id: j.id, Command: j.summary})
		}
	}
	return running
}

// Close kills them.
func (s *Jobs) Close() {
	for _, j := range s.all() {
		j.program.Kill()
	}
}

func (s *Jobs) all() []*job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.kept)
}

// add numbers a job after the reply that started it. A log's numbers only grow, and each call takes
// one for its result, so no later opening gives the ID to another command.
func (s *Jobs) add(j *job, reply int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastID = max(s.lastID+1, reply)
	j.id = s.lastID
	if oldest := slices.IndexFunc(s.kept, (*job).hasEnded); len(s.kept) >= maxKeptJobs && oldest >= 0 {
		s.kept = slices.Delete(s.kept, oldest, oldest+1)
	}
	s.kept = append(s.kept, j)
}

func (s *Jobs) find(id int32) (*job, error) {
	for _, j := range s.all() {
		if j.id == id {
			return j, nil
		}
	}
	return nil, refusal(fmt.Errorf("job %d is gone, or never was: jobs end when their session is closed or killed. Start it again if you need it. %s", id, s.describe()))
}

func (s *Jobs) describe() string {
	running := s.Running()
	if len(running) == 0 {
		return "No job is running."
	}
	text := "These are running:"
	for _, j := range running {
		text += fmt.Sprintf("\n%d: %s", j.GetId(), j.GetCommand())
	}
	return text
}

// startJob answers a call of bash with `background`.
func (c Call) startJob(ctx context.Context, command string, hadTimeout bool) (Result, error) {
	switch {
	case c.Jobs == nil:
		return Failure("no job can start now; run the command in the foreground"), nil
	case len(c.Jobs.Running()) >= maxRunningJobs:
		return Failure(fmt.Sprintf("at most %d jobs run at once; wait for one, or kill one. %s", maxRunningJobs, c.Jobs.describe())), nil
	case len(command) > maxJobCommandBytes || strings.ContainsRune(command, 0):
		return Failure("a job's command may have 120 KiB, and no NUL; put it in a file, and run that"), nil
	}
	j, err := spawnJob(ctx, c.Box, command)
	if err != nil {
		return Result{}, err
	}
	c.Jobs.add(j, c.Reply)
	text := fmt.Sprintf(`[job %d started; job {"id":%d} waits for its end. A server has none: give until. Jobs may be killed once you give your final answer]`, j.id, j.id)
	if hadTimeout {
		text = WithLine(text, "[a job has no timeout; give timeout_seconds to the wait]")
	}
	return Result{Text: text}, nil
}
