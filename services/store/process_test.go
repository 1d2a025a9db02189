package store_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
	"github.com/longhaul/longhaul/services/store/internal/server"
)

const writerDirVariable, replicaVariable = "STORE_TEST_WRITER_DIR", "STORE_TEST_REPLICA"

func TestMain(m *testing.M) {
	if dir := os.Getenv(writerDirVariable); dir != "" {
		writeUntilKilled(dir)
	}
	if address, url, ok := strings.Cut(os.Getenv(replicaVariable), " "); ok {
		go exitWithTheTest()
		engine := must(postgres.Open(context.Background(), url))
		panic(server.Serve(context.Background(), must(rpc.Access{}.Listen(address)), engine, engine))
	}
	goleak.VerifyTestMain(closingServer{m})
}

// closingServer closes the shared PostgreSQL server before goroutines are counted.
type closingServer struct{ *testing.M }

func (m closingServer) Run() int {
	code := m.M.Run()
	if sharedServer != nil {
		sharedServer.Close()
	}
	return code
}

func exitWithTheTest() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

func numberedText(number int32) string {
	return strings.Repeat(fmt.Sprintf("word%d ", number), 50)
}

// writeUntilKilled embeds a store, as a run does, and prints each write that was acknowledged.
func writeUntilKilled(dir string) {
	go exitWithTheTest()
	c := serve(dir)
	w := must(c.lease(c.create()))
	for {
		check(w.append(prompt(numberedText(w.last + 1))))
		fmt.Println(w.id, w.last)
		if w.last%16 == 0 {
			c.search(w.id, "word1")
		}
		time.Sleep(time.Millisecond)
	}
}

type process struct {
	*exec.Cmd
	lines        *bufio.Reader
	id           string
	acknowledged int32
}

func startWriter(t *testing.T, dir string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), must(os.Executable()))}
	p.Env, p.Stderr = append(os.Environ(), writerDirVariable+"="+dir), os.Stderr
	p.lines = bufio.NewReader(must(p.StdoutPipe()))
	must(p.StdinPipe())
	check(p.Start())
	return p
}

func (p *process) next() bool {
	_, err := fmt.Fscanln(p.lines, &p.id, &p.acknowledged)
	return err == nil
}

func (p *process) kill() {
	check(p.Process.Kill())
	for p.next() {
	}
	_ = p.Wait()
}

func TestEightWritersStartAtOnceAndAreKilledAtRandom(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	var all []*process
	for range 2 {
		var running sync.WaitGroup
		for range 8 {
			p := startWriter(t, dir)
			all = append(all, p)
			writes, pause := 1+random.Int32N(60), time.Duration(random.IntN(3000))*time.Microsecond
			running.Go(func() {
				for p.acknowledged < writes && p.next() {
				}
				if p.acknowledged < writes {
					t.Errorf("a writer died after %d writes", p.acknowledged)
				}
				time.Sleep(pause)
				p.kill()
			})
		}
		running.Wait()
	}
	c := start(t, dir)
	for _, p := range all {
		log := c.log(p.id)
		if extra := len(log) - int(p.acknowledged); extra < 0 || extra > 1 {
			t.Fatalf("%d writes were acknowledged, and %d are stored", p.acknowledged, len(log))
		}
		for _, record := range log {
			same(t, record.GetMessage().GetText(), numberedText(record.GetNumber()))
		}
		same(t, c.search(p.id, fmt.Sprint("word", p.acknowledged))[0].GetNumber(), p.acknowledged)
	}
	same(t, query(dir, "PRAGMA integrity_check"), []string{"ok"})
	same(t, len(query(dir, `SELECT "table" FROM pragma_foreign_key_check`)), 0)
}

func TestAKilledWritersLeaseIsFreeAtOnce(t *testing.T) {
	c := start(t, t.TempDir())
	p := startWriter(t, c.dir)
	same(t, p.next(), true)
	same(t, c.get(p.id).GetInUse(), true)
	_, err := c.lease(p.id)
	wantCode(t, err, codes.FailedPrecondition)
	p.kill()
	// Asking does not wait, so this shows that no time has to pass.
	same(t, c.get(p.id).GetInUse(), false)
	check(must(c.lease(p.id)).append(prompt("resumed")))
}
