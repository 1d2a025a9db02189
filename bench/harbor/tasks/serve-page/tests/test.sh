#!/bin/sh
page=$(curl --silent --noproxy '*' --retry 2 --retry-connrefused http://127.0.0.1:8000/)
if [ "$page" = hello ] && [ "$(stat -c %u /srv/site/index.html)" = 4321 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
