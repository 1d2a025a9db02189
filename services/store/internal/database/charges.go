package database

import (
	"fmt"
	"math"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type totalsRow struct {
	Requests          int32   `db:"requests"`
	UnpricedRequests  int32   `db:"unpriced_requests"`
	InputTokens       int64   `db:"input_tokens"`
	CachedTokens      int64   `db:"cached_tokens"`
	CacheWriteTokens  int64   `db:"cache_write_tokens"`
	OutputTokens      int64   `db:"output_tokens"`
	CostUSD           float64 `db:"cost_usd"`
	EstimatedRequests int32   `db:"estimated_requests"`
}

func (row totalsRow) totals() *transcriptv1.Totals {
	return &transcriptv1.Totals{
		Requests: row.Requests, UnpricedRequests: row.UnpricedRequests, EstimatedRequests: row.EstimatedRequests,
		InputTokens: row.InputTokens, CachedTokens: row.CachedTokens, CacheWriteTokens: row.CacheWriteTokens,
		OutputTokens: row.OutputTokens, CostUsd: row.CostUSD,
	}
}

// insertCharge puts a charge on the session's bill, unless it is there already.
func insertCharge(tx Tx, session *transcriptv1.Session, charge *transcriptv1.Charge) error {
	usage := charge.GetUsage()
	if charge.GetId() == "" || math.IsNaN(usage.GetCostUsd()) || math.IsInf(usage.GetCostUsd(), 0) {
		return fmt.Errorf("%w: a charge needs an ID, and a cost that is a number or absent", ErrInvalid)
	}
	var cost *float64
	if usage != nil {
		cost = usage.CostUsd
	}
	inserted, err := All[string](tx, `INSERT INTO charges (session_id, id, time, turn, purpose, model,
		input_tokens, cached_tokens, cache_write_tokens, output_tokens, reasoning_tokens, cost_usd, estimated)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) ON CONFLICT DO NOTHING RETURNING id`,
		session.GetId(), charge.GetId(), timeColumn(time.Now()), charge.GetTurn(), charge.GetPurpose(), charge.GetModel(),
		usage.GetInputTokens(), usage.GetCachedTokens(), usage.GetCacheWriteTokens(), usage.GetOutputTokens(), usage.GetReasoningTokens(),
		cost, boolColumn(usage.GetEstimated()))
	if len(inserted) > 0 {
		transcript.Add(session.GetTotals(), charge)
	}
	return err
}

// Turns gives a session's bill, turn by turn.
func (db *DB) Turns(id string) ([]*transcriptv1.TurnTotals, error) {
	type turnRow struct {
		Turn int32  `db:"turn"`
		Body []byte `db:"body"`
		totalsRow
	}
	rows, err := All[turnRow](db.engine, `SELECT turn, count(*) AS requests, count(*) - count(cost_usd) AS unpriced_requests,
		sum(input_tokens) AS input_tokens, sum(cached_tokens) AS cached_tokens, sum(cache_write_tokens) AS cache_write_tokens,
		sum(output_tokens) AS output_tokens, coalesce(sum(cost_usd), 0) AS cost_usd, sum(estimated) AS estimated_requests,
		(SELECT body FROM turns WHERE session_id = $1 AND prompt = turn AND turn > 0) AS body
		FROM charges WHERE session_id = $1 GROUP BY turn ORDER BY turn`, id)
	if err != nil {
		return nil, db.engine.Explain(err)
	}
	turns := make([]*transcriptv1.TurnTotals, len(rows))
	for i, row := range rows {
		details, err := decodeTurn(id, row.Body)
		if err != nil {
			return nil, db.engine.Explain(err)
		}
		turns[i] = &transcriptv1.TurnTotals{Turn: row.Turn, Totals: row.totals(), Details: details}
	}
	return turns, nil
}
