package sandbox

import (
	"fmt"
	"time"
)

// refusalsWithin is for the proxy's log, which comes another way than a command's exit.
const refusalsWithin = 250 * time.Millisecond

// RefusedNotice tells the user of a host that a command was refused.
func RefusedNotice(host string) string {
	return fmt.Sprintf("the sandbox was refused %s; Spec.allow_hosts %[1]s, beside the other hosts, allows it", host)
}

func (b *Box) noteRefused(host string) {
	b.mu.Lock()
	b.refused = append(b.refused, host)
	b.mu.Unlock()
	if b.OnRefused != nil {
		b.OnRefused(host)
	}
}

// AwaitRefusals gives the box time to hear of what a program was refused just before it ended.
func (b *Box) AwaitRefusals() {
	if len(b.spec.GetAllowHosts()) > 0 {
		time.Sleep(refusalsWithin)
	}
}

// RefusedNotices is TakeRefused, as sentences for the user.
func (b *Box) RefusedNotices() (notices []string) {
	for _, host := range b.TakeRefused() {
		notices = append(notices, RefusedNotice(host))
	}
	return notices
}

// TakeRefused gives the hosts that commands were refused since the last call.
func (b *Box) TakeRefused() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	refused := b.refused
	b.refused = nil
	return refused
}
