#!/usr/bin/env bash
# Takes the `splattrain` on PATH through a tiny run, in a temporary folder. It needs the video extra.
set -euo pipefail

WORK="$(mktemp -d)"
trap 'rm -rf "$WORK"' EXIT
cd "$WORK"

# Runs a command, whose output must match the pattern.
expect() {
    local pattern="$1"
    shift
    echo "splattrain $*"
    if ! splattrain "$@" >log.txt 2>&1 || ! grep -qE -- "$pattern" log.txt; then
        cat log.txt
        echo "Error: the command failed, or printed nothing that matches '$pattern'." >&2
        exit 1
    fi
}

# A flat colour scores about 11 dB.
GOOD_PSNR='(2[2-9]|[3-9][0-9])\.[0-9]+'

expect '--num-iters' train --help
expect 'Wrote demo/splat.ply' demo -n 1 --device cpu
expect 'Finished 150 steps' train demo/scene --config fast -n 150 -d 4 --max-gaussians 3000 --eval --cpu
expect "Held out: PSNR $GOOD_PSNR" train demo/scene --resume splat.ckpt -n 300 --view --cpu
expect 'Wrote splat.sog' export splat.ply splat.sog
expect 'Wrote splat.spz' export splat.sog splat.spz
expect "mean +$GOOD_PSNR" eval demo/scene splat.spz --cpu
expect 'Wrote fly.mp4' render splat.ply -o fly.mp4 --seconds 0.2 --cpu
echo "The smoke test passed."
