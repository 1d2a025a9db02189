// Package tools defines what the model can do, and does it through the sandbox and the store.
package tools

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/toolargs"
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
	// ReadOnly is set for an MCP server's tool that says of itself that it changes nothing.
	ReadOnly bool
}

// Call is one call, and all that a tool may use to answer it.
type Call struct {
	*transcriptv1.ToolCall
	SessionID string
	// Reply is the number of the message that made the call.
	Reply int32
	// Files is what the model has seen of the workspace. A session has one.
	Files *Files
	// Jobs is nil where none may start.
	Jobs    *Jobs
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
	// Child is the sub-agent that gave the result.
	Child *transcriptv1.Session
}

// Failure is a result that tells the model what went wrong.
func Failure(reason string) Result {
	return Result{Text: "Error: " + reason, Failed: true}
}

// Set is the tools of one session, in the order in which the model is told of them.
type Set []Tool

// knowsPatches matches the names of OpenAI's models, also behind a gateway's prefix. Others often get their patch format wrong.
var knowsPatches = regexp.MustCompile(`(?i)\b(gpt-?(\d|oss)|codex|o[34]\b)`)

// Standard is the tools that every session with a model has.
func Standard(model *transcriptv1.Model) Set {
	set := Set{bash(), jobTool(), readFile(), writeFile(), editFile()}
	if knowsPatches.MatchString(model.GetName()) {
		set = append(set, applyPatch())
	}
	return append(append(set, listDir(), todo()), History()...)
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
		call.Files.remember(result.Seen)
		switch status.Code(err) {
		case codes.NotFound, codes.PermissionDenied, codes.InvalidArgument, codes.ResourceExhausted:
			// What the call did before it failed still counts.
			result.Text, result.Failed = WithLine(result.Text, Failure(rpc.Message(err)).Text), true
			return result, nil
		default:
			return result, err
		}
	}
	return Failure(fmt.Sprintf("there is no tool %q; use one of %s", call.GetName(), strings.Join(names, ", "))), nil
}

// Define makes a tool whose arguments are checked against its schema and decoded into an A.
func Define[A any](name, description, schema string, run func(context.Context, Call, A) (Result, error)) Tool {
	return defineWithExtras(name, description, schema, "", run)
}

// defineWithExtras also takes arguments that the model is not told of, because it knows them from other agents.
// They are given as members of a schema's properties, each followed by a comma.
func defineWithExtras[A any](name, description, schema, extras string, run func(context.Context, Call, A) (Result, error)) Tool {
	accepted := strings.Replace(schema, `"properties":{`, `"properties":{`+extras, 1)
	return Tool{
		Definition: &transcriptv1.Tool{Name: name, Description: description, Parameters: schema},
		Run: func(ctx context.Context, call Call) (Result, error) {
			arguments, err := toolargs.Decode[A](accepted, call.GetArguments())
			if err != nil {
				return Failure(fmt.Sprintf("%v, so the call was not run. The arguments of %s are: %s", err, name, schema)), nil
			}
			return run(ctx, call, arguments)
		},
	}
}

// refusal marks an error as one that the model can mend. Set.Run makes a failed result of it.
func refusal(err error) error {
	return status.Error(codes.InvalidArgument, transcript.Clean(err.Error()))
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
