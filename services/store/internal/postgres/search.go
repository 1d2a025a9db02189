package postgres

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

// A tsvector holds 1 MB, in terms of at most 2 kB. So a term is known by its start,
// and a passage with a huge camelCase word takes several rows.
const (
	maxTermBytes = 256
	maxRowTerms  = 2000
)

// A search of every session scores only the newest passages that have each phrase, and weighs the phrases as if
// there were at most maxSampled passages. A rare word still finds all of its own, and a common one counts for little.
const (
	maxPhraseMatches = 10_000
	maxSampled       = 10 * maxPhraseMatches
)

func splitTerms(text string) []string {
	terms := strings.Fields(text)
	for i, term := range terms {
		terms[i] = transcript.Head(term, maxTermBytes)
	}
	return terms
}

// Index needs no queue, since it holds up no other session's writes.
func (tx *transaction) Index(key database.MessageKey, message *transcriptv1.Message) error {
	document := fulltext.NewDocument(message)
	for number, passage := range document.Passages() {
		for terms := range slices.Chunk(splitTerms(document.Terms(passage)), maxRowTerms) {
			err := tx.Exec(`INSERT INTO passages (session_id, number, message_id, passage, length, prose, terms)
				SELECT session_id, number, id, $3, $4, $5, $6 FROM messages WHERE session_id = $1 AND number = $2`,
				key.SessionID, key.Number, number, len(terms), passage.Prose, strings.Join(terms, " "))
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// corpus is the size of what is searched.
type corpus struct {
	Passages   int     `db:"passages"`
	MeanLength float64 `db:"mean_length"`
}

const (
	selectCorpus     = "SELECT count(*) AS passages, coalesce(avg(length), 0)::float8 AS mean_length FROM "
	selectCandidates = "SELECT session_id, number, passage, message_id, length, prose, terms FROM passages WHERE "
)

// Rank scores in the store, because PostgreSQL's own ranking takes no account of how rare a word is.
func (e *Engine) Rank(ctx context.Context, scope database.Scope, pattern fulltext.Pattern, limit int) ([]database.Match, error) {
	r, err := e.join()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()

	var needles, likes, tsqueries []string
	for _, phrase := range pattern.Phrases {
		terms, needleEnd, tsqueryEnd := splitTerms(phrase), " ", "'"
		if pattern.Prefix {
			needleEnd, tsqueryEnd = "", "':*"
		}
		needle := " " + strings.Join(terms, " ") + needleEnd
		needles, likes = append(needles, needle), append(likes, "%"+needle+"%")
		tsqueries = append(tsqueries, "'"+strings.Join(terms, "' & '")+tsqueryEnd)
	}
	var sizes []corpus
	var found database.Rows
	if len(scope.SessionIDs) > 0 {
		// The index of terms is left alone here, since its lists grow with every other session.
		const inScope = "session_id = ANY ($1) AND message_id < $2"
		before := cmp.Or(scope.BeforeID, math.MaxInt64)
		if sizes, err = database.All[corpus](e, selectCorpus+"passages WHERE "+inScope, scope.SessionIDs, before); err == nil {
			found, err = e.query(ctx, selectCandidates+inScope+" AND ' ' || terms || ' ' LIKE ANY ($3)", scope.SessionIDs, before, likes)
		}
	} else if sizes, err = database.All[corpus](e, selectCorpus+"(SELECT length FROM passages LIMIT $1) AS sample", maxSampled); err == nil {
		found, err = e.query(ctx, selectCandidates+`ctid = ANY (ARRAY(SELECT newest.ctid FROM unnest($1::text[]) AS phrase, LATERAL (
			SELECT ctid FROM passages WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ phrase::tsquery ORDER BY message_id DESC LIMIT $2) AS newest))`,
			tsqueries, maxPhraseMatches)
	}
	if err != nil {
		return nil, err
	}
	candidates, err := readCandidates(found, needles)
	if err != nil {
		return nil, err
	}
	score(candidates, len(needles), sizes[0])
	return best(candidates, limit), nil
}

// candidate is a passage that has some of the phrases.
type candidate struct {
	database.Match
	messageID int64
	length    int
	prose     bool
	// counts says how often it has each phrase.
	counts []uint16
	score  float64
}

func readCandidates(found database.Rows, needles []string) (candidates []candidate, err error) {
	defer found.Close()
	for found.Next() {
		var terms string
		c := candidate{counts: make([]uint16, len(needles))}
		if err := found.Scan(&c.SessionID, &c.Number, &c.Passage, &c.messageID, &c.length, &c.prose, &terms); err != nil {
			return nil, err
		}
		terms = " " + terms + " "
		for i, needle := range needles {
			// Neighbours share the space between them, so strings.Count would miss every second one.
			for rest := terms; strings.Contains(rest, needle); c.counts[i]++ {
				rest = rest[strings.Index(rest, needle)+1:]
			}
		}
		if slices.Max(c.counts) > 0 {
			candidates = append(candidates, c)
		}
	}
	return candidates, found.Err()
}

// score is BM25, with the constants that SQLite uses.
func score(candidates []candidate, phrases int, searched corpus) {
	const k1, b, leastWeight = 1.2, 0.75, 1e-6
	for phrase := range phrases {
		having := 0.0
		for _, c := range candidates {
			having += float64(min(c.counts[phrase], 1))
		}
		weight := max(leastWeight, math.Log((max(float64(searched.Passages)-having, 0)+0.5)/(having+0.5)))
		for i, c := range candidates {
			count := float64(c.counts[phrase])
			points := weight * count * (k1 + 1) / (count + k1*(1-b+b*float64(c.length)/max(searched.MeanLength, 1)))
			if c.prose {
				points *= fulltext.ProseWeight
			}
			candidates[i].score += points
		}
	}
}

// best gives each message once, by its best passage. Of equal messages the newest comes first.
func best(candidates []candidate, limit int) (matches []database.Match) {
	slices.SortFunc(candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.score, a.score), cmp.Compare(b.messageID, a.messageID), cmp.Compare(a.Passage, b.Passage))
	})
	seen := map[int64]bool{}
	for _, c := range candidates {
		if !seen[c.messageID] && len(matches) < limit {
			seen[c.messageID], matches = true, append(matches, c.Match)
		}
	}
	return matches
}
