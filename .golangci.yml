version: "2"
run:
  timeout: 10m
linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - godox
    - misspell
    - nolintlint
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    godox:
      # "Todo" is the name of a tool, so it may start a comment.
      keywords: [FIXME, "TODO:", HACK]
  exclusions:
    generated: strict
    presets:
      # Close, Flush, Print and Remove, whose errors seldom leave anything to do.
      - std-error-handling
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
