#!/bin/sh
if [ "$(cat /app/answer.txt)" = 857 ]; then echo 1; else echo 0; fi >/logs/verifier/reward.txt
