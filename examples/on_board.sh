#!/bin/sh
# Runs one inference on a device behind ssh or adb, for:
#   layertap check model.tflite -b command --backend-option run='./on_board.sh {model} {inputs} {outputs}'
#
#   BOARD            user@board, for ssh
#   SHELL_ON_BOARD   what runs a command line there instead, such as "adb shell -T"
#   TMP_ON_BOARD     a folder there that can be written; /tmp
#   RUN_ON_BOARD     a program there that takes MODEL INPUTS OUTPUTS; run_litert.py, under PYTHON_ON_BOARD or python3
#
# Each model is sent once. The four that were used last stay in TMP_ON_BOARD/layertap-models-<user id>.
set -eu
model=$1 inputs=$2 outputs=$3
tmp=${TMP_ON_BOARD:-/tmp}
name=$(sha256sum < "$model" | cut -c1-32).${model##*.}
case $name in *[!a-zA-Z0-9.]*) name=${name%%.*} ;; esac
not_there=75

parcel=$(mktemp -d)
trap 'rm -rf "$parcel"' EXIT
mkdir "$parcel/there"
cp -r "$inputs" "$parcel/there/in"
cp "$(dirname "$0")/run_litert.py" "$parcel/there"

# One connection carries the parcel there and the outputs back. The runtime's own messages go to standard error.
run() {
    tar -C "$parcel/there" -cf - . | ${SHELL_ON_BOARD:-ssh $BOARD} "
        set -e; folder=\$(mktemp -d $tmp/layertap.XXXXXX); trap 'rm -rf \$folder' EXIT
        cd \$folder; tar -xf -; mkdir out
        kept=$tmp/layertap-models-\$(id -u); mkdir -p -m 700 \$kept; [ -O \$kept ]
        if [ -e $name ]; then mv $name \$kept; elif [ ! -e \$kept/$name ]; then exit $not_there; fi
        touch \$kept/$name
        ls -t \$kept | tail -n +5 | while read -r old; do [ \$old = $name ] || rm -f \$kept/\$old; done
        ${RUN_ON_BOARD:-${PYTHON_ON_BOARD:-python3} run_litert.py} \$kept/$name in out >&2
        tar -C out -cf - ." > "$parcel/outputs.tar"
}

status=0
run || status=$?
if [ $status = $not_there ]; then
    cp "$model" "$parcel/there/$name"
    status=0
    run || status=$?
fi
[ $status = 0 ] || exit $status
tar -C "$outputs" -xf "$parcel/outputs.tar"
