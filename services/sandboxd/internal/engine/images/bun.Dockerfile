# longhaul-bun:1, the default sandbox: Bun, with git, curl and Python.
# No step uses the network, which an operator may have closed for builds.
FROM oven/bun:1-slim AS runtime

FROM buildpack-deps:trixie-scm
COPY --from=runtime /usr/local/bin/bun /usr/local/bin/bun
# Many packages' scripts ask for node. Python comes with the base only because Mercurial needs it, so it is checked.
RUN ln -sf bun /usr/local/bin/bunx && ln -sf bun /usr/local/bin/node \
    && bun --version && git --version && curl --version && python3 --version
