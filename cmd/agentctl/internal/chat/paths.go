package chat

import (
	"context"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
)

// pathIndex completes mentions from the workspace's files and folders.
type pathIndex struct {
	listing pathListing
	// loading is set while the folder is being listed, and inUse while the cursor is in a mention.
	loading, inUse bool
	// found is kept for its query, as every frame asks for it.
	query   string
	found   []choice
	current bool
}

type pathListing struct {
	folder       string
	paths, lower []string
	partial      bool
}

// refresh lists the folder anew when the cursor enters a mention. The old list serves meanwhile.
func (x *pathIndex) refresh(ctx context.Context, folder string, inMention bool) tea.Cmd {
	entered := inMention && !x.inUse
	if x.inUse = inMention; !entered || x.loading {
		return nil
	}
	if x.loading = true; folder != x.listing.folder {
		x.listing, x.current = pathListing{}, false
	}
	return func() tea.Msg {
		paths, complete := attachment.Paths(ctx, folder)
		return newPathListing(folder, paths, !complete)
	}
}

func newPathListing(folder string, paths []string, partial bool) pathListing {
	lower := make([]string, len(paths))
	for i, path := range paths {
		lower[i] = strings.ToLower(path)
	}
	return pathListing{folder, paths, lower, partial}
}

func (x *pathIndex) take(listing pathListing) {
	x.listing, x.loading, x.current = listing, false, false
}

// choices are the paths that match the word after an @, the best first.
func (x *pathIndex) choices(word string) []choice {
	if x.current && x.query == word {
		return x.found
	}
	query := strings.ToLower(strings.TrimPrefix(strings.TrimPrefix(word, `"`), "./"))
	var byRank [noMatch][]string
	for i, path := range x.listing.lower {
		if rank := rankPath(path, query); rank != noMatch && len(byRank[rank]) < maxChoices {
			byRank[rank] = append(byRank[rank], x.listing.paths[i])
		}
	}
	x.query, x.found, x.current = word, nil, true
	for _, path := range slices.Concat(byRank[:]...) {
		found := choice{text: "@" + mention.Quote(path), label: path, unfinished: strings.HasSuffix(path, "/")}
		if x.listing.partial && x.found == nil {
			found.detail = "not all files are listed"
		}
		x.found = append(x.found, found)
	}
	return x.found
}

// How well a path matches, from best to worst.
const (
	samePath = iota
	startOfPath
	startOfName
	partOfName
	partOfPath
	lettersOfName
	lettersOfPath
	noMatch
)

func rankPath(path, query string) int {
	if !hasInOrder(path, query) {
		return noMatch
	}
	switch name := path[strings.LastIndexByte(strings.TrimSuffix(path, "/"), '/')+1:]; {
	case path == query:
		return samePath
	case strings.HasPrefix(path, query) && len(path)-len(name) <= len(query):
		return startOfPath
	case strings.HasPrefix(name, query):
		return startOfName
	case strings.Contains(name, query):
		return partOfName
	case strings.Contains(path, query):
		return partOfPath
	case hasInOrder(name, query):
		return lettersOfName
	default:
		return lettersOfPath
	}
}

func hasInOrder(text, letters string) bool {
	for _, letter := range letters {
		i := strings.IndexRune(text, letter)
		if i < 0 {
			return false
		}
		text = text[i+1:]
	}
	return true
}
