package engine

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/encoding/protowire"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// keptOutput is how many of a step's last bytes go into an error.
const keptOutput = 500

// step is one instruction of a build, with the end of what it printed.
type step struct {
	name, output string
	announced    bool
	layers       download
}

func (s *step) print(text string) {
	s.output += text
	s.output = s.output[max(0, len(s.output)-keptOutput):]
}

func (s *step) explain(err error) error {
	if output := plain(s.output); output != "" {
		return fmt.Errorf("%w (after %q)", plainError{err}, output)
	}
	return plainError{err}
}

// plainError is an error that may quote a Dockerfile.
type plainError struct{ error }

func (e plainError) Error() string { return plain(e.error.Error()) }
func (e plainError) Unwrap() error { return e.error }

var colour = regexp.MustCompile("\x1b\\[[0-9;]*m")

// plain makes one line of valid text that a terminal only shows.
func plain(text string) string {
	isGap := func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(colour.ReplaceAllString(text, ""), "?"), isGap), " ")
}

// trace follows the steps of a BuildKit build, which may run side by side.
type trace struct {
	report   Report
	reported time.Time
	steps    map[string]*step
	failed   *step
	// begun is set once an instruction of the Dockerfile has started.
	begun bool
}

func newTrace(report Report) *trace {
	return &trace{report: report, steps: map[string]*step{}, failed: &step{}}
}

// The numbers of the fields that are read from BuildKit's StatusResponse. Its generated code would
// bring all of BuildKit's module with it.
const (
	statusVertexes, statusTransfers, statusLogs          = 1, 2, 3
	vertexDigest, vertexName, vertexStarted, vertexError = 1, 3, 5, 7
	transferID, transferVertex, transferDone, transferOf = 1, 2, 4, 5
	logVertex, logText                                   = 1, 4
)

// instruction matches a step's name such as "[build 2/5] RUN make".
var instruction = regexp.MustCompile(`^\[[^]]*\d+/\d+\] `)

func (t *trace) note(m message) {
	var data []byte
	if m.ID != "moby.buildkit.trace" || json.Unmarshal(m.Aux, &data) != nil {
		return
	}
	status := decode(data)
	for _, each := range status.bytes[statusVertexes] {
		t.noteVertex(decode(each))
	}
	for _, each := range status.bytes[statusTransfers] {
		t.noteTransfer(decode(each))
	}
	for _, each := range status.bytes[statusLogs] {
		log := decode(each)
		t.step(log.text(logVertex)).print(log.text(logText))
	}
}

func (t *trace) noteVertex(vertex fields) {
	s := t.step(vertex.text(vertexDigest))
	s.name = plain(vertex.text(vertexName))
	if !s.announced && vertex.text(vertexStarted) != "" && instruction.MatchString(s.name) {
		s.announced, t.begun = true, true
		t.report(&sandboxv1.Progress{Activity: s.name})
	}
	// One failure cancels the other steps.
	if cause := vertex.text(vertexError); cause != "" && !strings.HasSuffix(cause, "context canceled") && t.failed.name == "" {
		t.failed = s
	}
}

func (t *trace) noteTransfer(transfer fields) {
	s, total := t.step(transfer.text(transferVertex)), transfer.numbers[transferOf]
	if !s.announced || total == 0 {
		return
	}
	done := transfer.numbers[transferDone]
	s.layers[transfer.text(transferID)] = layer{done, total}
	if done == total || time.Since(t.reported) >= reportEvery {
		t.reported = time.Now()
		t.report(s.layers.progress(s.name))
	}
}

func (t *trace) step(digest string) *step {
	if t.steps[digest] == nil {
		t.steps[digest] = &step{layers: download{}}
	}
	return t.steps[digest]
}

// blamesBuildKit reports whether the classic builder might get past the failure. That one needs no
// `# syntax=` image, takes an image's ID for a base, and lets a step write to /etc/hosts.
func (t *trace) blamesBuildKit() bool {
	return !t.begun || strings.Contains(t.failed.output, "Read-only file system")
}

// fields is a protobuf message, read without its schema.
type fields struct {
	bytes   map[protowire.Number][][]byte
	numbers map[protowire.Number]int64
}

func (f fields) text(number protowire.Number) string {
	if len(f.bytes[number]) == 0 {
		return ""
	}
	return string(f.bytes[number][0])
}

// decode stops at what it cannot read: a build does not fail for the lack of its progress.
func decode(data []byte) fields {
	f := fields{map[protowire.Number][][]byte{}, map[protowire.Number]int64{}}
	for {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			return f
		}
		value := data[protowire.SizeTag(number):size]
		switch kind {
		case protowire.BytesType:
			content, _ := protowire.ConsumeBytes(value)
			f.bytes[number] = append(f.bytes[number], content)
		case protowire.VarintType:
			n, _ := protowire.ConsumeVarint(value)
			f.numbers[number] = int64(n)
		}
		data = data[size:]
	}
}
