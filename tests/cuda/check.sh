#!/usr/bin/env bash
# Proves the kernels on this machine's GPU, from the sources and with no network.
#
#   tests/cuda/check.sh [STEP...]      by default all, the most telling first
#
# It builds first, if anything has changed. Each step leaves a log in $OUT, and is stopped after
# $LIMIT seconds. DEVICE=cpu rehearses the steps without a GPU, on the emulator.
set -u
cd "$(dirname "$0")/../.."
steps=(check operators memcheck bench models racecheck synccheck shapes label)
export out=${OUT:-out/gpu} python=${PYTHON:-python3} device=${DEVICE:-cuda}
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1

build() {
  if [ "$device" = cuda ]; then
    nvidia-smi || return
    native=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -u | xargs)
    export PYSCENE_CPU_ONLY=0 TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$native}
  fi
  # A GPU that cannot be used would skip every test, and so pass.
  "$python" setup.py build_ext --inplace &&
    "$python" -c "from pyscene import ops; assert ops.runs_on('$device'), ops.build_info()"
}

# A device-side fault fails all later tests of its process, so a few failures are enough.
on_device() {
  local which='cuda and not emulator'
  [ "$device" = cuda ] || which=emulator
  "$@" -q -rfE --tb=short --maxfail=20 -k "$which"
}

# Torch's allocator would hide a stray access inside its own large blocks.
sanitize() {
  local tool=(compute-sanitizer --tool "$1" --error-exitcode 1 --kernel-name kns=pyscene)
  [ "$device" = cuda ] || tool=()
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 on_device "${tool[@]}" "$python" -m pytest \
    tests/ops/test_{selftest,upsampling}.py tests/cuda/test_paths.py "${@:2}"
}

bench() { "$python" -m bench "${@:2}" --device "$device" --seconds 0.1 --out "$out/$1"; }

run() {
  case $1 in
    build) build ;;
    check) "$python" -m pyscene.cli info --check ;;
    operators) on_device "$python" -m pytest tests/ops tests/cuda/test_{paths,gpu}.py ;;
    memcheck) sanitize memcheck tests/ops/test_{knn,knn_belief,index,hinge,pool}.py ;;
    racecheck | synccheck) sanitize "$1" ;;
    bench) bench bench main batch index ;;
    models) "$python" -m pytest -q -rfEs --tb=short tests/cuda/test_models.py ;;
    shapes) bench shapes data random --skip compiled ;;
    label) "$python" -m bench.end_to_end --device "$device" ;;
  esac
}
export -f build on_device sanitize bench run

[ $# -gt 0 ] || set -- "${steps[@]}"
for step; do
  [[ " build ${steps[*]} " = *" $step "* ]] || { echo "The steps are: ${steps[*]}" >&2 && exit 2; }
done
[ "$1" = build ] || set -- build "$@"

mkdir -p "$out"
status=0
for step; do
  start=$SECONDS
  timeout --kill-after=10 "${LIMIT:-480}" bash -c 'run "$0"' "$step" >"$out/$step.log" 2>&1
  case $? in
    0) result=passed ;;
    124 | 137) result=STOPPED status=1 ;;
    *) result=FAILED status=1 ;;
  esac
  tail -n 20 "$out/$step.log"
  echo "$step $result after $((SECONDS - start)) s; see $out/$step.log" | tee -a "$out/summary.txt"
  [ "$step" != build ] || [ $result = passed ] || break
done
exit $status
