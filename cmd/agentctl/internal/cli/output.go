package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"text/tabwriter"

	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
)

// output is standard output or standard error. Writing to it never fails, so
// that a reader who leaves cannot stop a turn; failure tells of it afterwards.
type output struct {
	file       *os.File
	isTerminal bool
	err        error
}

func newOutput(file *os.File) *output {
	return &output{file: file, isTerminal: term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"}
}

func (o *output) Write(data []byte) (int, error) {
	if o.err == nil {
		_, o.err = o.file.Write(data)
	}
	return len(data), nil
}

// failure is the first write that went wrong, as on a full disk. A closed pipe is the reader's choice, and none.
func (o *output) failure() error {
	if o.err == nil {
		return nil
	}
	if info, err := o.file.Stat(); err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0 {
		return nil
	}
	return o.err
}

// isDevice is true of any terminal, also of one too plain to be drawn on.
func (o *output) isDevice() bool {
	return term.IsTerminal(int(o.file.Fd()))
}

// width is how many columns a line may take.
func (o *output) width() int {
	if columns, _, err := term.GetSize(int(o.file.Fd())); err == nil && columns >= 40 {
		return columns
	}
	return 120
}

// say writes a text, cleaned for the terminal, and ends its last line.
func (o *output) say(text string) {
	fmt.Fprintln(o, strings.TrimRight(plain.Text(text), "\n"))
}

func (o *output) sayf(format string, args ...any) {
	o.say(fmt.Sprintf(format, args...))
}

// table writes rows in columns, each cell cleaned and on one line.
func (o *output) table(rows [][]string) {
	fmt.Fprint(o, table(rows))
}

func table(rows [][]string) string {
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = plain.Line(cell)
		}
		fmt.Fprintln(columns, strings.Join(row, "\t"))
	}
	columns.Flush()
	return text.String()
}

// jsonLine writes encoded JSON on one line. Compacting also takes out the spaces that protojson adds at random.
func (o *output) jsonLine(encoded string) error {
	var line bytes.Buffer
	if err := json.Compact(&line, []byte(encoded)); err != nil {
		return err
	}
	fmt.Fprintln(o, plain.JSON(line.String()))
	return nil
}

func encode(message proto.Message) (string, error) {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(message)
	return string(encoded), err
}

func (o *output) json(message proto.Message) error {
	encoded, err := encode(message)
	if err != nil {
		return err
	}
	return o.jsonLine(encoded)
}

// jsonList writes one array, which is [] if there are no messages.
func jsonList[M proto.Message](o *output, messages []M) (err error) {
	items := make([]string, len(messages))
	for i, message := range messages {
		if items[i], err = encode(message); err != nil {
			return err
		}
	}
	return o.jsonLine("[" + strings.Join(items, ",") + "]")
}

// writeEvent writes an event as JSON, with "type" naming the field that holds it.
func (o *output) writeEvent(next proto.Message) {
	message := next.ProtoReflect()
	field := message.WhichOneof(message.Descriptor().Oneofs().ByName("event"))
	if field == nil {
		// It is from a newer orchestrator.
		return
	}
	encoded, err := encode(next)
	if err == nil {
		err = o.jsonLine(fmt.Sprintf(`{"type":%q,%s`, field.Name(), strings.TrimPrefix(encoded, "{")))
	}
	if o.err == nil {
		o.err = err
	}
}
