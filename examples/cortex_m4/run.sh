#!/bin/sh
# run.sh DIR IN.bin OUT.bin [FLAG...]: build what `lowerpy compile --embed` wrote to DIR for a
# Cortex-M4, and run it under qemu. The paths cannot have spaces or commas in them.
set -eu
code=$1 input=$2 output=$3
shift 3
machine="-mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16 -O2 -Wall -ffunction-sections -fdata-sections"

# shellcheck disable=SC2046,SC2086
arm-none-eabi-g++ $machine -std=c++17 -fwrapv -fno-strict-aliasing -fno-exceptions -fno-rtti "$@" \
    -r -nostdlib $(find "$code" -name '*.cpp') -o "$code/model.o"
# The C compiler links it: nothing of the C++ library is needed.
# shellcheck disable=SC2086
arm-none-eabi-gcc $machine --specs=rdimon.specs "$(dirname "$0")/board.c" "$code/main.c" "$code/model.o" -lm \
    -Wl,--section-start=.vectors=0,-Ttext-segment=0x21000000,--wrap=model_run -o "$code/model.elf"
qemu-system-arm -machine mps2-an386 -icount shift=0 -nographic -monitor none -serial none -nic none \
    -semihosting-config "enable=on,arg=run,arg=$input,arg=$output" -kernel "$code/model.elf"
