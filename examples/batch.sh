#!/bin/sh
# Remove the subtitles from every clip in a directory. A second run skips the clips that are already finished.
#
# Usage: sh examples/batch.sh CLIPS OUT [JOBS]
set -eu
clips=$1 out=$2 jobs=${3:-1}

# Write a contact sheet for each clip, which shows what will be filled.
vinpaint remove-object "$clips" --subtitles --preview "$out/sheets/" --jobs "$jobs" --quiet

# A clip in which no subtitle is found fails. The others are still processed, and the exit code is 1.
vinpaint remove-object "$clips" --subtitles -o "$out/clean/" --report "$out/summary.json" --jobs "$jobs"
