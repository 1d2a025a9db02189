package server

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"testing"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func TestOutputKeepsItsHeadAndTailHoweverItArrives(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for _, size := range []int{0, 1, keptBytes, keptBytes + 1, 2 * keptBytes, 2*keptBytes + 1, 3 * keptBytes, 5*keptBytes + 17} {
		for _, largestWrite := range []int{100, 64 << 10, 4 * keptBytes} {
			data := make([]byte, size)
			_, _ = source.Read(data)
			var got []byte
			w := &headAndTail{send: func(message *sandboxv1.ExecResponse) error {
				got = append(append(got, message.GetOutput()...), make([]byte, message.GetSkippedBytes())...)
				return nil
			}}
			for rest := data; len(rest) > 0; {
				n, _ := w.Write(rest[:min(len(rest), 1+random.IntN(largestWrite))])
				rest = rest[n:]
			}
			if size > 2*keptBytes {
				clear(data[keptBytes : size-keptBytes])
			}
			if err := w.finish(); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes in writes of up to %d came out wrong (%v)", size, largestWrite, err)
			}
		}
	}
}

func TestAGigabyteOfOutputTakesNoMoreMemoryThanWhatIsKept(t *testing.T) {
	w := &headAndTail{send: func(*sandboxv1.ExecResponse) error { return nil }}
	chunk := make([]byte, 64<<10)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range 1 << 30 / len(chunk) {
		_, _ = w.Write(chunk)
	}
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 4*keptBytes {
		t.Errorf("%d bytes were allocated", allocated)
	}
}
