# See docs/development.md.
version: 2
project_name: longhaul

before:
  hooks:
    - scripts/notices bin/NOTICES

# The four services are inside agentctl. Apart, they are deployed as an image: see scripts/image.
builds:
  - main: ./cmd/agentctl
    binary: agentctl
    # scripts/check-release rewrites this line.
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
    env: [CGO_ENABLED=0, GOWORK=off]
    flags: [-trimpath]
    ldflags: -s -w -X {{ .ModulePath }}/cmd/agentctl/internal/cli.releaseVersion=v{{ .Version }}
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - wrap_in_directory: true
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - src: bin/NOTICES
        strip_parent: true
      - README.md
      - docs
      - proto/**/*.proto

checksum:
  name_template: checksums.txt

# The archives stay in dist.
release:
  disable: true
changelog:
  disable: true
