package session

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/mcptools"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	lostNote     = "[the sandbox was lost during this call, which may or may not have taken effect]"
	replacedNote = "[this is a new sandbox: /workspace and HOME are as they were, but processes and all other files are gone]"
	// rejoinedNote takes the place of replacedNote in a container that is not ours.
	rejoinedNote = "[the connection to the container was lost and made again; if the container was restarted, its processes are gone]"

	maxRefusedHosts = 100
)

var writingTools = []string{transcript.ToolWriteFile, transcript.ToolEditFile, transcript.ToolApplyPatch}

// toolbox is a session's tools, and the sandbox that they run in.
type toolbox struct {
	box *sandbox.Box
	// readOnlyBox is for planning, and for the children that only read. It starts when it is first needed.
	readOnlyBox *sandbox.Box
	store       storev1.StoreServiceClient
	bill        *billing.Bill
	events      *events.Sink
	files       tools.Files
	jobs        *tools.Jobs
	questions   *tools.Questions
	mcp         mcptools.Set
	// optional are the tools that the opening's options add to the standard ones.
	optional tools.Set
	// skills and external, which are the MCP servers', are those among them that children have too.
	skills, external tools.Set
}

func newToolbox(box *sandbox.Box, jobs *tools.Jobs, store storev1.StoreServiceClient, h *history.History) *toolbox {
	b := &toolbox{box: box, store: store, bill: h.Bill, events: h.Events, jobs: jobs, questions: tools.NewQuestions()}
	h.Jobs = jobs.Running
	b.files.Restore(h.Context.GetMessages())
	return b
}

// addOptional takes nil for a container of our own.
func (b *toolbox) addOptional(ctx context.Context, services agent.Services, options *orchestratorv1.Options, existing *sandboxv1.ExistingContainer, warn func(string)) {
	b.optional = nil
	if options.GetInteractive() {
		b.optional = append(b.optional, b.questions.Tool())
	}
	if skills := options.GetSkills(); len(skills) > 0 {
		for _, skill := range skills {
			if inside, found := strings.CutPrefix(skill.GetFolder(), workspaceFolder+"/"); found && existing != nil {
				skill.Folder = path.Join(existing.GetFolder(), inside)
			}
		}
		b.skills = tools.Set{tools.Skills(skills)}
		b.optional = append(b.optional, b.skills...)
	}
	if wanted := options.GetAnalysis(); wanted != nil && isElsewhere(existing) {
		warn("the model gets no analyze tool, which could not read the container's files")
	} else if wanted != nil {
		b.optional = append(b.optional, analysis.Tool(services, wanted, options.GetPrices(), b.bill))
	}
	b.external = b.mcp.Connect(ctx, b.box, options.GetMcpServers(), warn)
	b.optional = append(b.optional, b.external...)
}

func (b *toolbox) forModel(model *transcriptv1.Model) tools.Set {
	return append(tools.Standard(model), b.optional...)
}

// forChild gives external tools only to a writer, as they may change anything.
func (b *toolbox) forChild(kind transcriptv1.ChildKind, model *transcriptv1.Model) tools.Set {
	set := append(tools.Standard(model), b.skills...)
	if kind == writer {
		return append(set, b.external...)
	}
	return slices.DeleteFunc(set, func(tool tools.Tool) bool { return slices.Contains(writingTools, tool.Definition.GetName()) })
}

// use makes the loss of the container part of a result, since the work can go on in another. The call may name its box.
func (b *toolbox) use(ctx context.Context, call tools.Call, run agent.RunFunc) (tools.Result, error) {
	call.Box, call.Store, call.Files, call.Jobs = cmp.Or(call.Box, b.box), b.store, &b.files, b.jobs
	result, err := run(ctx, call)
	if replaced := call.Box.Replaced(); replaced && call.Box.IsExisting() {
		result.Text = tools.WithLine(result.Text, rejoinedNote)
	} else if replaced {
		result.Text = tools.WithLine(result.Text, replacedNote)
	}
	if ctx.Err() == nil && sandbox.IsLost(err) {
		b.events.Notify("the sandbox was lost; another will be started")
		return tools.Result{Text: tools.WithLine(result.Text, lostNote), Failed: true}, nil
	}
	return result, err
}

// noteRefused adds to a turn the hosts that commands have been refused.
func (b *toolbox) noteRefused(turn *transcriptv1.Turn) {
	for _, host := range append(b.box.TakeRefused(), b.readOnlyBox.TakeRefused()...) {
		if len(turn.GetRefusedHosts()) < maxRefusedHosts && !slices.Contains(turn.GetRefusedHosts(), host) {
			turn.RefusedHosts = append(turn.GetRefusedHosts(), host)
		}
	}
}

func (b *toolbox) close() {
	var closing sync.WaitGroup
	closing.Go(b.mcp.Close)
	closing.Go(b.jobs.Close)
	closing.Go(b.readOnlyBox.Close)
	b.box.Close()
	closing.Wait()
}
