# longhaul-deno:1: Deno, with git, curl and Python.
# No step uses the network, which an operator may have closed for builds.
FROM denoland/deno:bin AS runtime

FROM buildpack-deps:trixie-scm
COPY --from=runtime /deno /usr/local/bin/deno
# Python comes with the base only because Mercurial needs it, so it is checked.
RUN deno --version && git --version && curl --version && python3 --version
