# longhaul-test:busybox, the least that a sandbox may have: no bash, no git.
FROM busybox:1.37
