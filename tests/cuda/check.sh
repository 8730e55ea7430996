#!/usr/bin/env bash
# Proves the kernels on this machine's GPU, with no network. Each step leaves a log in $OUT.
#   tests/cuda/check.sh [build] [test] [sanitize] [bench]     all four if none is named
set -u
cd "$(dirname "$0")/../.."
out=${OUT:-out/gpu}
python=${PYTHON:-python3}

step_build() {
  nvidia-smi || return
  local native
  native=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | sort -u | xargs)
  PYSCENE_CPU_ONLY=0 TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-$native} \
    "$python" setup.py build_ext --inplace
}

# Without this, a GPU that cannot be used would skip every test and pass.
has_gpu() {
  "$python" -c 'from pyscene import ops; assert ops.runs_on("cuda"), ops.build_info()'
}

step_test() {
  has_gpu && "$python" -m pytest -ra --junitxml="$out/tests.xml"
}

# Torch's allocator would hide a stray access inside its own large blocks.
step_sanitize() {
  has_gpu || return
  local status=0
  for tool in memcheck racecheck synccheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
      --kernel-name kns=pyscene "$python" -m pytest -q -k 'cuda and not emulator' \
      tests/cuda/test_paths.py tests/ops/test_{knn,knn_belief,hinge,pool}.py || status=1
  done
  return $status
}

step_bench() {
  has_gpu && "$python" -m bench main batch data random --device cuda --out "$out/bench" &&
    "$python" -m bench.end_to_end --device cuda
}

mkdir -p "$out"
[ $# -gt 0 ] || set -- build test sanitize bench
status=0
for step; do
  if "step_$step" >"$out/$step.log" 2>&1; then result=passed; else result=FAILED status=1; fi
  tail -n 20 "$out/$step.log"
  echo "$step $result after $SECONDS s; see $out/$step.log" | tee -a "$out/summary.txt"
  [ "$step $result" != "build FAILED" ] || break
done
exit $status
