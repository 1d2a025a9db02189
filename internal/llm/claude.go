package llm

import (
	"fmt"
	"regexp"
	"sync"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// largeRequest is well above the least that any Claude model caches, 4,096 tokens.
const largeRequest = 8000

var (
	// claudeName takes a gateway's prefixes and aliases, but no open model that is named after Claude.
	claudeName = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)(?:^|/)(?:(?:[a-z]+[-._:])*claude|(?:anthropic[-.])?(?:haiku|sonnet|opus|fable|mythos)\b)[^/]*$`)
	})
	claudeVersion = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[-_](\d)(?:[-.](\d))?(?:\D|$)`) })
)

func isClaude(name string) bool { return claudeName().MatchString(name) }

// claudeBefore reports whether a name is that of a Claude model older than a version. An alias is taken to be current.
func claudeBefore(name string, major, minor int32) bool {
	version := claudeVersion().FindStringSubmatch(claudeName().FindString(name))
	return version != nil && (number(version[1]) < major || number(version[1]) == major && number(version[2]) < minor)
}

// cacheLife is how long Claude is asked to keep a prefix. It caches nothing unless it is asked to.
type cacheLife int

const (
	notCached cacheLife = iota
	cacheForMinutes
	cacheForHour
)

// isOneOff reports whether no later request will extend this one.
func (r Request) isOneOff() bool {
	return r.Purpose == PurposeSummary || r.Purpose == PurposeSubquery || r.Purpose == PurposeTitle
}

// cacheLife is an hour where a command or the user comes before the next request. That costs 0.75 of
// the input price more, once for each token, while each expiry writes the whole context again at 1.25.
func (e *encoder) cacheLife() cacheLife {
	if e.isOneOff() || e.Purpose == PurposePlan {
		return min(cacheForMinutes, e.longestCache)
	}
	return e.longestCache
}

// cacheMarks gives the life of the prefix that ends with each message. The cache has entries
// only where a request marked one, and looks back just 20 blocks for them. So each step marks
// its own end, and the end of the step before. A summary marks the end of the step that it
// extends, and not its instruction, which nothing will extend.
func (e *encoder) cacheMarks(messages []*transcriptv1.Message) map[int]cacheLife {
	end := len(messages) - 1
	if e.isOneOff() {
		end--
	}
	marks := map[int]cacheLife{end: e.cacheLife()}
	for i := end; i >= 0; i-- {
		if messages[i].GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
			marks[i-1] = e.cacheLife()
			break
		}
	}
	return marks
}

// checkCaching warns of a route to Claude that loses the cache marks, or has no way to carry them.
func (e *encoder) checkCaching(usage *transcriptv1.Usage) {
	if usage.GetInputTokens() < largeRequest || usage.GetCachedTokens()+usage.GetCacheWriteTokens() > 0 || e.isOneOff() || !isClaude(e.model.GetName()) {
		return
	}
	mend := "check that the gateway passes cache_control on"
	if apiOf(e.model) != transcriptv1.Api_API_ANTHROPIC {
		mend = "set Model.api to anthropic if the server has that API"
	}
	e.warn(fmt.Sprintf("the server reports no prompt caching for %s, so input may cost ten times as much or more; %s", e.model.GetName(), mend))
}
