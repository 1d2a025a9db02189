version: "2"
run:
  # In CI it has only the time that the tests leave.
  timeout: 30m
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
    rules:
      # An error may start with the name of a proto field, which the client replaces by its flag.
      - linters: [staticcheck]
        text: ST1005
        source: '"(Options|Policy)\.[a-z_]+'
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
