#!/bin/sh
# Runs one inference on a board behind ssh, for:
#   BOARD=user@board layertap check model.tflite -b command --backend-option run='./on_board.sh {model} {inputs} {outputs}'
# The board needs Python and LiteRT. With another runtime, replace run_litert.py by a program that does the same.
# For Android, set SHELL_ON_BOARD="adb shell -T" and TMP_ON_BOARD=/data/local/tmp.
set -eu
model=$1 inputs=$2 outputs=$3

parcel=$(mktemp -d)
trap 'rm -rf "$parcel"' EXIT
cp "$model" "$parcel/model.tflite"
cp -r "$inputs" "$parcel/in"
cp "$(dirname "$0")/run_litert.py" "$parcel"

# One connection carries the model there and the outputs back. The runtime's own messages go to standard error.
tar -C "$parcel" -cf - . | ${SHELL_ON_BOARD:-ssh $BOARD} "
    set -e; folder=\$(mktemp -d ${TMP_ON_BOARD:-/tmp}/layertap.XXXXXX); trap 'rm -rf \$folder' EXIT
    cd \$folder; tar -xf -; mkdir out
    ${PYTHON_ON_BOARD:-python3} run_litert.py model.tflite in out >&2
    tar -C out -cf - ." > "$parcel/outputs.tar"
tar -C "$outputs" -xf "$parcel/outputs.tar"
