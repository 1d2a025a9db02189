# Turns a list of reports into two Markdown tables. See README.md.

def in_order: reduce .[] as $item ([]; if index([$item]) then . else . + [$item] end);
def median: sort | .[length / 2 | floor];
def rounded: if . >= 100 then round elif . >= 10 then . * 10 | round / 10 else . * 100 | round / 100 end;
def row: "| " + (map(tostring) | join(" | ")) + " |";

# The worst run of several speaks for them all.
def outcome:
  (map(select(.finished | not)) | min_by(.reached)) as $failed
  | [ if $failed then "no: exit \($failed.exit) at step \($failed.reached)" else "yes" end,
      (("overflows", "malformed", "repeated", "unchained", "results_lost") as $field
        | map(.[$field]) | max | select(. > 0) | "\($field) \(.)"),
      (map(.task_kept) | min | select(. < 1) | "task_kept \(rounded)"),
      (select($failed == null and any(.recalled | not)) | "not recalled")
    ]
  | join("; ");

def figures: {
  long: ["stalls", "summary_cached", "uncached_k", "billed_k", "wall_s", "gap_ms", "cpu_s", "rss_mb"],
  "slow-summary": ["compactions", "summaries_used", "stalls", "billed_k", "wall_s"],
  "huge-window": ["compactions", "billed_k"],
  overhead: ["gap_ms", "start_ms", "first_tokens"],
  marathon: ["gap_ms", "late_gap_ms", "rss_mb"],
};

. as $reports
| (map(.agent) | in_order) as $agents
| (map(.scenario) | in_order) as $scenarios
| def runs($scenario; $agent): $reports | map(select(.scenario == $scenario and .agent == $agent));
  (["Finishes"] + $agents | row),
  (["---", ($agents[] | "---")] | row),
  ($scenarios[] as $scenario | ["`\($scenario)`", ($agents[] as $agent | runs($scenario; $agent) | outcome)] | row),
  ( select(any($scenarios[]; figures[.]))
    | "",
      (["Scenario", "Field"] + $agents | row),
      (["---", "---", ($agents[] | "--:")] | row),
      ( $scenarios[] as $scenario | (figures[$scenario] // [])[] as $field
        | ["`\($scenario)`", "`\($field)`", ($agents[] as $agent | runs($scenario; $agent) | map(.[$field]) | median | rounded)]
        | row
      )
  )
