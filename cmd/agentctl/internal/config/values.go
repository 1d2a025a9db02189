package config

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// These types check themselves, so that a flag, a variable and the file accept the same values.
// They are structs because the TOML decoder fills in plain numbers and strings unchecked.

// Count is a whole number, 0 or more. "128k" is 128,000.
type Count struct{ Value int32 }

func (c *Count) UnmarshalText(text []byte) error {
	digits, thousands := strings.CutSuffix(strings.ToLower(strings.ReplaceAll(string(text), "_", "")), "k")
	if thousands && digits != "" {
		digits += "000"
	}
	n, err := strconv.ParseUint(digits, 10, 31)
	if err != nil {
		return fmt.Errorf("%q is not a whole number from 0 to 2147483647, such as 6 or 128k", text)
	}
	c.Value = int32(n)
	return nil
}

// Dollars is an amount of money, 0 or more.
type Dollars struct{ Value float64 }

func (d *Dollars) UnmarshalText(text []byte) error {
	amount, err := strconv.ParseFloat(strings.TrimPrefix(string(text), "$"), 64)
	if err != nil || amount < 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return fmt.Errorf("%q is not an amount of US dollars, such as 2.50", text)
	}
	d.Value = amount
	return nil
}

// CompactAt is a share of the window, or else a number of tokens.
type CompactAt struct {
	Share  float64
	Tokens int32
}

func (c *CompactAt) UnmarshalText(text []byte) error {
	number, percent := strings.CutSuffix(string(text), "%")
	share, err := strconv.ParseFloat(number, 64)
	if percent {
		share /= 100
	}
	var tokens Count
	switch {
	case err == nil && 0 < share && share <= 1:
		*c = CompactAt{Share: share}
	// A bare 80 is a percentage that lacks its sign, not a context of 80 tokens.
	case tokens.UnmarshalText(text) == nil && tokens.Value > 100:
		*c = CompactAt{Tokens: tokens.Value}
	default:
		return fmt.Errorf("%q is neither a share of the window, such as 0.8 or 80%%, nor tokens, such as 100k", text)
	}
	return nil
}

// API is a provider's protocol.
type API struct{ Value transcriptv1.Api }

func (a *API) UnmarshalText(text []byte) error {
	a.Value = transcriptv1.Api(transcriptv1.Api_value["API_"+strings.ToUpper(string(text))])
	if a.Value == transcriptv1.Api_API_UNSPECIFIED {
		return fmt.Errorf("%q is not an API; choose chat, responses or anthropic", text)
	}
	return nil
}

// Strategy is the one that a compaction tries first.
type Strategy struct{ Value transcriptv1.Strategy }

func (s *Strategy) UnmarshalText(text []byte) error {
	s.Value = transcriptv1.Strategy(transcriptv1.Strategy_value["STRATEGY_"+strings.ToUpper(string(text))])
	switch s.Value {
	case transcriptv1.Strategy_STRATEGY_SUMMARY, transcriptv1.Strategy_STRATEGY_PRUNE, transcriptv1.Strategy_STRATEGY_DELETE:
		return nil
	default:
		return fmt.Errorf("%q is not a strategy; choose summary, prune or delete", text)
	}
}

// Mount is written SOURCE:TARGET[:ro].
type Mount struct {
	Source, Target string
	ReadOnly       bool
}

// The source may hold colons, as a path on Windows does.
var mountSyntax = regexp.MustCompile(`^(.+):(/[^:]*)(?::(ro|rw))?$`)

func (m *Mount) UnmarshalText(text []byte) error {
	parts := mountSyntax.FindStringSubmatch(string(text))
	if parts == nil {
		return fmt.Errorf("%q is not SOURCE:TARGET[:ro] with an absolute target, such as ./data:/data:ro", text)
	}
	*m = Mount{Source: parts[1], Target: parts[2], ReadOnly: parts[3] == "ro"}
	return nil
}
