package chat

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	maxDiffBytes    = 256 << 10
	offeredSessions = 50
)

type command struct {
	// An argument in brackets may be left out.
	name, argument, summary string
	// betweenTurns refuses it while the agent works.
	betweenTurns bool
	run          func(c *conversation, argument string)
}

func builtins() []command {
	return []command{
		{"plan", "[TASK|off]", "work read-only until you approve a plan", true, (*conversation).plan},
		{"approve", "[WORDS]", "carry out the plan", true, (*conversation).approve},
		{"compact", "[FOCUS]", "summarize the context now", false, (*conversation).compact},
		{"context", "", "show what fills the window", false, (*conversation).showContext},
		{"pin", "TEXT", "keep these words through every compaction", false, (*conversation).pin},
		{"model", "[NAME]", "change the model", false, (*conversation).chooseModel},
		{"effort", "[LEVEL]", "change how much it reasons", false, (*conversation).chooseEffort},
		{"mcp", "", "list the MCP servers and their tools", false, (*conversation).showMCP},
		{"cost", "", "show the bill", false, (*conversation).showCost},
		{"diff", "[last]", "show what the session, or its last turn, changed", false, (*conversation).showDiff},
		{"undo", "", "take back a turn's changes to the files", true, (*conversation).undo},
		{"redo", "", "take back an undo", true, (*conversation).redo},
		{"rewind", "[N [WHAT]]", "take back the conversation, the files or both", true, (*conversation).rewind},
		{"attach", "FILE", "add an image or a text file to the next prompt", false, (*conversation).attachFile},
		{"continue", "", "go on with a turn that was stopped", true, (*conversation).continueTurn},
		{"resume", "[ID]", "change to another session", true, (*conversation).chooseSession},
		{"new", "", "begin a new session", true, (*conversation).changeSession},
		{"detach", "", "leave, and let the turn go on", false, (*conversation).detachCommand},
		{"help", "", "list the commands and keys", false, (*conversation).help},
		{"quit", "", "leave", false, func(c *conversation, _ string) { c.leave() }},
	}
}

// commands are the built-in ones, and then the skills and prompt files that have other names.
func (c *conversation) commands() []command {
	known := builtins()
	for _, custom := range c.conn.commands {
		if !slices.ContainsFunc(known, named(custom.Name)) {
			hint := cmp.Or(display.Short(custom.Hint, 40), "TEXT")
			if hint[0] != '[' {
				hint = "[" + hint + "]"
			}
			known = append(known, command{custom.Name, hint, display.Short(custom.Description, 200), false, func(c *conversation, argument string) {
				c.sendPrompt("/"+custom.Name+" "+argument, custom.Prompt(argument), false)
			}})
		}
	}
	return known
}

func named(name string) func(command) bool {
	return func(known command) bool { return known.name == name }
}

func (c command) usage() string { return strings.TrimSpace("/" + c.name + " " + c.argument) }

func (c command) needsArgument() bool { return c.argument != "" && c.argument[0] != '[' }

// parseCommand takes "/etc/hosts is wrong" for a prompt. A name with more than letters counts only if it is known.
func (c *conversation) parseCommand(text string) (name, argument string, ok bool) {
	name, argument, ok = splitCommand(text)
	return name, argument, ok && (strings.TrimFunc(name, unicode.IsLetter) == "" || slices.ContainsFunc(c.commands(), named(name)))
}

func splitCommand(text string) (name, argument string, ok bool) {
	text, ok = strings.CutPrefix(text, "/")
	rest := strings.TrimLeftFunc(text, func(r rune) bool { return !unicode.IsSpace(r) })
	return text[:len(text)-len(rest)], strings.TrimSpace(rest), ok
}

// shellCommand takes a Markdown image, as at the start of a pasted page, for a prompt.
func shellCommand(text string) (command string, ok bool) {
	command, ok = strings.CutPrefix(text, "!")
	return strings.TrimSpace(command), ok && (!strings.HasPrefix(command, "[") || strings.HasPrefix(command, "[ "))
}

func (c *conversation) command(name, argument string) {
	known := c.commands()
	i := slices.IndexFunc(known, named(name))
	switch {
	case i < 0:
		c.refuse("there is no /" + display.Short(name, 40) + "; /help lists the commands, and a space before the slash makes a prompt")
	case argument == "" && known[i].needsArgument(), argument != "" && known[i].argument == "":
		c.refuse("usage: " + known[i].usage())
	case known[i].betweenTurns && c.working():
		c.refuse("/" + name + " has to wait for the turn to end; Esc interrupts it")
	default:
		known[i].run(c, transcript.Clean(argument))
	}
}

func (c *conversation) help(string) {
	c.add(textBlock)
	for _, known := range c.commands() {
		c.attach(accent.Render(fmt.Sprintf("%-19s ", clip(known.usage(), 60))) + known.summary)
	}
	c.attach(accent.Render(fmt.Sprintf("%-19s ", "!COMMAND")) + "run it in the sandbox; the model sees the result")
	if c.raw {
		return
	}
	c.add(textBlock)
	for _, key := range [][2]string{
		{"Enter", "send; during a turn, steer it at its next step"},
		{"Ctrl-J", `new line (also Shift-Enter, Alt-Enter, or \ before Enter)`},
		{"↑ ↓", "history, or the list under the input"},
		{"Tab", "complete from that list"},
		{"@PATH", "attach a file or a folder of the workspace"},
		{"Ctrl-R", "search the history"},
		{"Ctrl-G", "edit the input in $VISUAL or $EDITOR"},
		{"Ctrl-O", "open the last output whole, in $PAGER"},
		{"Esc", "interrupt the turn"},
		{"Ctrl-C", "clear the input, or else interrupt; twice to leave"},
	} {
		c.attach(strong.Render(fmt.Sprintf("%-18s", key[0])) + key[1])
	}
}

func (c *conversation) compact(focus string) {
	c.send("/compact "+focus, sessionclient.Compact(focus))
}

func (c *conversation) pin(text string) {
	c.send("/pin "+text, sessionclient.Pin(text))
}

func (c *conversation) continueTurn(string) {
	switch {
	case c.planning.on && !c.planning.lastTurn:
		c.refuse("the last turn may change files; /plan off lets it go on")
	case !c.planning.on && c.planning.lastTurn:
		c.refuse("the last turn only plans; /plan lets it go on, and a prompt begins the work")
	default:
		c.resumeID, c.began = c.conn.Send(sessionclient.Resume()), time.Now()
	}
}

func (c *conversation) attachFile(path string) {
	// No shell has seen the path, and a terminal puts quotes around a file that is dropped on it.
	path = strings.Trim(path, `'"`)
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		path = filepath.Join(home, path[2:])
	}
	paths := append(slices.Clone(c.attachments), path)
	if _, err := attachment.Prompt("", paths, c.session.GetWorkspace()); err != nil {
		c.refuse(err.Error())
		return
	}
	c.attachments = paths
	c.note(path + " goes with the next prompt")
}

func (c *conversation) showContext(string) {
	query := &orchestratorv1.GetContextRequest{SessionId: c.session.GetId()}
	c.callAsync(func() (func(), error) {
		response, err := c.config.Client.GetContext(c.ctx, query)
		return func() {
			c.add(textBlock, strings.Split(strings.TrimRight(plain.Text(c.config.Breakdown(response, c.width)), "\n"), "\n")...)
		}, err
	})
}

func (c *conversation) showCost(string) {
	query := &orchestratorv1.GetSessionRequest{SessionId: c.session.GetId()}
	c.callAsync(func() (func(), error) {
		response, err := c.config.Client.GetSession(c.ctx, query)
		return func() {
			c.add(textBlock, c.paragraph("session    ", normal, display.Bill(response.GetSession().GetTotals()))...)
			if turns := response.GetTurns(); len(turns) > 1 {
				c.attach(c.paragraph("last turn  ", normal, display.Bill(turns[len(turns)-1].GetTotals()))...)
			}
		}, err
	})
}

func (c *conversation) showDiff(argument string) {
	if argument != "" && argument != "last" {
		c.refuse("usage: /diff [last]")
		return
	}
	query := &orchestratorv1.GetDiffRequest{SessionId: c.session.GetId(), LastTurn: argument != ""}
	c.callAsync(func() (func(), error) {
		response, omitted, err := c.config.Client.Diff(c.ctx, query, maxDiffBytes)
		return func() {
			defer c.warnAll(response.GetNotices())
			if len(response.GetDiff()) == 0 {
				c.note("nothing has changed")
				return
			}
			c.add(textBlock, diffLines("", string(response.GetDiff()))...)
			if omitted > 0 {
				c.note(fmt.Sprintf("… %s more; 'agentctl diff %s' prints it all", humanize.IBytes(uint64(omitted)), query.GetSessionId()))
			}
		}, err
	})
}

func (c *conversation) warnAll(notices []string) {
	for _, notice := range notices {
		c.warn(notice)
	}
}

func (c *conversation) chooseSession(id string) {
	if id != "" {
		c.changeSession(id)
		return
	}
	current := c.session
	c.callAsync(func() (func(), error) {
		response, err := c.config.Client.ListSessions(c.ctx, &orchestratorv1.ListSessionsRequest{Workspace: current.GetWorkspace(), Limit: offeredSessions})
		var offers []choice
		for _, session := range response.GetSessions() {
			if session.GetId() != current.GetId() {
				offers = append(offers, choice{
					text: "/resume " + plain.Line(session.GetId()), label: session.GetTitle(),
					detail: humanize.Time(session.GetUpdatedAt().AsTime()) + " · " + display.State(session),
				})
			}
		}
		return func() { c.offer(offers, "this folder has no other session") }, err
	})
}

func (c *conversation) offer(offers []choice, ifNone string) {
	if c.offers = offers; len(offers) == 0 {
		c.note(ifNone)
	}
}

// changeSession comes back to the present session if the other cannot be opened.
func (c *conversation) changeSession(id string) {
	ids := []string{id, c.resumable()}
	c.callAsync(func() (func(), error) {
		var next []Target
		for _, id := range ids {
			found, err := c.config.Find(c.ctx, id)
			if err != nil {
				return nil, err
			}
			next = append(next, found)
		}
		return func() {
			if !c.leaving {
				c.candidates = next
				c.conn.close()
			}
		}, nil
	})
}
