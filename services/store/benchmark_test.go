package store_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/pgtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// output is 2 kB that look like a build log.
func output(seed int) *transcriptv1.Record {
	var text strings.Builder
	for line := seed; text.Len() < 2000; line++ {
		fmt.Fprintf(&text, "compiling src/module%d/file%d.go: ok\n", line%97, line)
	}
	return message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_TOOL, ToolName: "bash", Text: text.String()})
}

func BenchmarkOpen(b *testing.B) {
	for _, kind := range []string{"new", "checked", "large"} {
		b.Run(kind, func(b *testing.B) {
			dir := b.TempDir()
			c := serve(dir)
			c.search(c.create(outputs(map[string]int{"checked": 180, "large": 2000}[kind])...), "ok")
			c.stop()
			for i := 0; b.Loop(); i++ {
				if kind == "new" {
					dir = filepath.Join(c.dir, fmt.Sprint(i))
				}
				opened := serve(dir)
				check(must(opened.lease(opened.create())).append(settings("m"), prompt("go")))
				b.StopTimer()
				opened.stop()
				b.StartTimer()
			}
		})
	}
}

func outputs(n int) (records []*transcriptv1.Record) {
	for i := range n {
		records = append(records, output(i))
	}
	return records
}

func startOn(b *testing.B, engine string) *client {
	if engine == "sqlite" {
		return start(b, b.TempDir())
	}
	return startReplicas(b, pgtest.Start(b).URL, 1)
}

func BenchmarkLog(b *testing.B) {
	for _, engine := range []string{"sqlite", "postgres"} {
		b.Run(engine, func(b *testing.B) { benchmarkLog(b, engine) })
	}
}

// BenchmarkCrowd measures what must not slow down as other sessions come: they have the same words, and turns that have ended.
func BenchmarkCrowd(b *testing.B) {
	for _, engine := range []string{"sqlite", "postgres"} {
		b.Run(engine, func(b *testing.B) {
			c := startOn(b, engine)
			id := c.create(append(outputs(100), prompt("zircon"))...)
			for _, others := range []int{0, 10_000} {
				for range others {
					c.create(append(outputs(10), prompt("go"), turnEnd(&turn{Prompt: 11, Outcome: done}))...)
				}
				c.search("", "ok")
				for name, call := range map[string]func(){
					"Search":     func() { c.search(id, "module77/file77.go") },
					"SearchAll":  func() { c.search("", "module77/file77.go") },
					"SearchRare": func() { c.search("", "zircon") },
					"Abandoned":  func() { c.abandoned() },
				} {
					b.Run(fmt.Sprint(name, "/", others), func(b *testing.B) {
						for b.Loop() {
							call()
						}
					})
				}
			}
		})
	}
}

func benchmarkLog(b *testing.B, engine string) {
	for _, length := range []int{100, 10_000} {
		c := startOn(b, engine)
		w := must(c.lease(c.create(append(outputs(length), compaction(&transcriptv1.Compaction{SeenThrough: int32(length - 50)}))...)))
		c.search(w.id, "ok")
		b.Run(fmt.Sprint("LoadContext/", length), func(b *testing.B) {
			for b.Loop() {
				c.context(w.id)
			}
		})
		b.Run(fmt.Sprint("Search/", length), func(b *testing.B) {
			for b.Loop() {
				c.search(w.id, "module77/file77.go")
			}
		})
		b.Run(fmt.Sprint("Append/", length), func(b *testing.B) {
			record := output(0)
			for b.Loop() {
				check(w.append(record))
			}
		})
	}
}
