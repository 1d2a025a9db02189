version: v2
plugins:
  - local: [env, GOWORK=off, go, tool, -modfile=tools/go.mod, protoc-gen-go]
    out: proto
    opt: paths=source_relative
  - local: [env, GOWORK=off, go, tool, -modfile=tools/go.mod, protoc-gen-go-grpc]
    out: proto
    opt: paths=source_relative
