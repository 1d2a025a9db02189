// Package tools defines what the model can do, and does it through the sandbox and the store.
package tools

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// Tool is something that the model can call. A mistake that the model can mend
// is a failed Result; an error is a fault of the system.
type Tool struct {
	Definition *transcriptv1.Tool
	Run        func(context.Context, Call) (Result, error)
}

// Call is one call, and all that a tool may use to answer it.
type Call struct {
	*transcriptv1.ToolCall
	SessionID string
	// Reply is the number of the message that made the call.
	Reply int32
	// Files is what the model has seen of the workspace. A session has one.
	Files   *Files
	Box     *sandbox.Box
	Store   storev1.StoreServiceClient
	Publish func(*events.Event)
	// Limit is the size at which the result will be capped, as Count measures it.
	Limit int32
	Count func(string) int32
	// Settings are those of the step that made the call.
	Settings *transcriptv1.Settings
}

// Result is what a call gave. Its text need not be valid UTF-8.
type Result struct {
	Text   string
	Failed bool
	Diff   string
	Images []*transcriptv1.Image
	// Details are stored after the text, for history_read, and are not sent to the model.
	Details string
	// Seen is stored with the result, for Files.Restore.
	Seen []*transcriptv1.FileVersion
}

// Failure is a result that tells the model what went wrong.
func Failure(reason string) Result {
	return Result{Text: "Error: " + reason, Failed: true}
}

// Set is the tools of one session, in the order in which the model is told of them.
type Set []Tool

// Standard is the tools that every session has.
func Standard(*transcriptv1.Model) Set {
	return append(Set{bash(), readFile(), writeFile(), editFile(), listDir(), todo()}, History()...)
}

// History is the tools that find again what was compacted or capped.
func History() Set {
	return Set{historySearch(), historyRead()}
}

// Definitions is what the model is told.
func (s Set) Definitions() []*transcriptv1.Tool {
	definitions := make([]*transcriptv1.Tool, len(s))
	for i, tool := range s {
		definitions[i] = tool.Definition
	}
	return definitions
}

// Run answers a call. With an error, the result has whatever output there was.
func (s Set) Run(ctx context.Context, call Call) (Result, error) {
	var names []string
	for _, tool := range s {
		if tool.Definition.GetName() != call.GetName() {
			names = append(names, tool.Definition.GetName())
			continue
		}
		result, err := tool.Run(ctx, call)
		switch status.Code(err) {
		case codes.NotFound, codes.PermissionDenied, codes.InvalidArgument, codes.ResourceExhausted:
			return Failure(rpc.Message(err)), nil
		default:
			return result, err
		}
	}
	return Failure(fmt.Sprintf("there is no tool %q; use one of %s", call.GetName(), strings.Join(names, ", "))), nil
}

// Define makes a tool whose arguments are checked against its schema's required names and decoded into an A.
func Define[A any](name, description, schema string, run func(context.Context, Call, A) (Result, error)) Tool {
	return Tool{
		Definition: &transcriptv1.Tool{Name: name, Description: description, Parameters: schema},
		Run: func(ctx context.Context, call Call) (Result, error) {
			var arguments A
			err := json.Unmarshal([]byte(call.GetArguments()), &arguments)
			if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
				err = fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
			}
			if err == nil {
				err = checkRequired(schema, call.GetArguments())
			}
			if err != nil {
				return Failure(fmt.Sprintf("%v. The arguments of %s are: %s", err, name, schema)), nil
			}
			return run(ctx, call, arguments)
		},
	}
}

// checkRequired keeps a forgotten argument from being read as an empty one, which would empty a file.
func checkRequired(schema, arguments string) error {
	var wanted struct{ Required []string }
	var given map[string]json.RawMessage
	if err := errors.Join(json.Unmarshal([]byte(schema), &wanted), json.Unmarshal([]byte(arguments), &given)); err != nil {
		return err
	}
	for _, name := range wanted.Required {
		if value, ok := given[name]; !ok || string(value) == "null" {
			return fmt.Errorf("%q is missing", name)
		}
	}
	return nil
}

const (
	// footerTokens leaves room for the line that says how to read on.
	footerTokens = 60
	// pageBytesPerToken is more than text has, so that it is Count that ends a page.
	pageBytesPerToken = 6
)

func (c Call) pageBytes() int {
	return max(int(c.Limit)*pageBytesPerToken, 256)
}

// page is as much of the start of text as the result has room for, and at least a little.
func (c Call) page(text string) string {
	limit := max(c.Limit-footerTokens, 1)
	page := transcript.Head(text, c.pageBytes())
	for len(page) > max(int(limit), 64) {
		tokens := c.Count(transcript.Clean(page))
		if tokens <= limit {
			break
		}
		page = transcript.Head(page, max(int(0.97*float64(len(page))*float64(limit)/float64(tokens)), 64))
	}
	return page
}
