package server

import (
	"sync"
	"time"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

// served is a sandbox as a call has it, whoever holds it.
type served struct {
	*box.Box
	*clock
}

// clock runs while a sandbox has no call.
type clock struct {
	timeout time.Duration
	idle    *time.Timer

	mu    sync.Mutex
	calls int
	// used is set by every call, and cleared by takeUsed.
	used bool
}

func newClock(timeout time.Duration) *clock {
	return &clock{timeout: timeout, idle: time.NewTimer(timeout)}
}

// busy stops the clock until done is called.
func (c *clock) busy() (done func()) {
	c.count(1)
	return func() { c.count(-1) }
}

// touch winds the clock back.
func (c *clock) touch() { c.count(0) }

func (c *clock) count(change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = true
	if c.calls += change; c.calls > 0 {
		c.idle.Stop()
	} else {
		c.idle.Reset(c.timeout)
	}
}

func (c *clock) isBusy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls > 0
}

// takeUsed reports whether there has been a call since it was last asked.
func (c *clock) takeUsed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	used := c.used || c.calls > 0
	c.used = false
	return used
}
