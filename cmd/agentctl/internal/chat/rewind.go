package chat

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// rewindKinds are what /rewind can take back.
var rewindKinds = []choice{
	{text: "both", detail: "the conversation and the files"},
	{text: "conversation", detail: "the files stay as they are"},
	{text: "files", detail: "the conversation stays, and the model is told"},
}

// rewind offers the turns, and then what to take back, until its argument has both.
func (c *conversation) rewind(argument string) {
	number, kind, _ := strings.Cut(strings.TrimPrefix(argument, "#"), " ")
	if kind = strings.TrimSpace(kind); kind != "" && !slices.ContainsFunc(rewindKinds, func(known choice) bool { return known.text == kind }) {
		c.refuse("usage: /rewind [N [both|conversation|files]]")
		return
	}
	id := c.session.GetId()
	c.callAsync(func() (func(), error) {
		starts, err := c.config.Client.TurnStarts(c.ctx, id)
		i := slices.IndexFunc(starts, func(start sessionclient.TurnStart) bool { return strconv.Itoa(int(start.Prompt.GetNumber())) == number })
		switch {
		case err != nil:
			return nil, err
		case number == "":
			return func() { c.offer(turnOffers(starts), "there is no turn to go back to") }, nil
		case i < 0:
			return nil, fmt.Errorf("no turn began at message %q; /rewind lists them", display.Short(number, 20))
		case kind == "":
			return func() { c.offers = kindOffers(starts[i]) }, nil
		}
		return func() { c.rewindTo(starts[i], kind) }, checkRewind(starts[i], kind)
	})
}

func turnOffers(starts []sessionclient.TurnStart) (offers []choice) {
	for _, start := range slices.Backward(starts) {
		number := start.Prompt.GetNumber()
		written, _ := attachment.Split(start.Prompt.GetText())
		offers = append(offers, choice{text: fmt.Sprintf("/rewind %d", number), label: display.Short(written, 200), detail: fmt.Sprintf("to before #%d", number)})
	}
	return offers
}

func kindOffers(start sessionclient.TurnStart) (offers []choice) {
	for _, kind := range rewindKinds {
		if checkRewind(start, kind.text) == nil {
			offers = append(offers, choice{text: fmt.Sprintf("/rewind %d %s", start.Prompt.GetNumber(), kind.text), label: kind.text, detail: kind.detail})
		}
	}
	return offers
}

func checkRewind(start sessionclient.TurnStart, kind string) error {
	switch {
	case kind != "files" && start.Before == 0:
		return errors.New("nothing was said before that message; /new begins a new session")
	case kind == "conversation" && start.OnBranch:
		return errors.New("on a branch, the files go back with the conversation; choose both")
	}
	return nil
}

// rewindTo leaves the conversation as it is if the files cannot all be taken back.
func (c *conversation) rewindTo(start sessionclient.TurnStart, kind string) {
	if kind == "conversation" || kind == "both" && start.OnBranch {
		c.forkBefore(start)
		return
	}
	query := &orchestratorv1.UndoRequest{SessionId: c.session.GetId()}
	c.callAsync(func() (func(), error) {
		undone, err := c.config.Client.UndoFrom(c.ctx, query.GetSessionId(), start.Prompt.GetNumber())
		return func() {
			for _, restored := range undone {
				c.showRestored(restored, query)
			}
			if err != nil {
				c.refuse(rpc.Message(err))
				return
			}
			if len(undone) == 0 {
				c.note("no turn since then has changes to take back")
			}
			if start.Prompt.GetNumber() <= c.session.GetForkedAt() && !start.OnBranch {
				c.warn(fmt.Sprintf("what session %s changed after this one was forked from it stays; /resume it and /rewind there to take that back", c.session.GetForkedFrom()))
			}
			if kind == "both" {
				c.forkBefore(start)
			}
		}, nil
	})
}

// forkBefore goes on in a copy of the session, as a log is never cut.
func (c *conversation) forkBefore(start sessionclient.TurnStart) {
	query := &orchestratorv1.ForkSessionRequest{SessionId: c.session.GetId(), At: start.Before}
	c.callAsync(func() (func(), error) {
		forked, err := c.config.Client.ForkSession(c.ctx, query)
		return func() {
			c.note(fmt.Sprintf("going on in a copy that ends before #%d; /resume %s has the whole conversation", start.Prompt.GetNumber(), query.GetSessionId()))
			written, _ := attachment.Split(start.Prompt.GetText())
			c.returned = append(c.returned, written)
			c.planning.on = c.planning.on || start.Plans
			c.changeSession(forked.GetSession().GetId())
		}, err
	})
}
