// pyscene._C. Importing it registers the operators; its functions describe and choose backends.
#include <Python.h>

#include "csrc/call.h"
#include "kernels/cpu/levels.h"

#ifdef PYSCENE_CUDA_ARCHITECTURES
extern "C" int cudaDriverGetVersion(int*);
#endif

namespace pyscene {
namespace {

constexpr char kCapsule[] = "pyscene.Backend";

PyObject* wrap(const Backend* backend) {
  return Py_BuildValue("sN", backend->name,
                       PyCapsule_New(const_cast<Backend*>(backend), kCapsule, nullptr));
}

PyObject* levels(PyObject*, PyObject*) {
  const auto levels = cpu_levels();
  PyObject* pairs = PyTuple_New(levels.size());
  for (size_t i = 0; pairs && i < levels.size(); ++i) PyTuple_SetItem(pairs, i, wrap(levels[i]));
  return pairs;
}

PyObject* current_backend(PyObject*, PyObject*) { return wrap(cpu_backend); }

PyObject* use_backend(PyObject*, PyObject* capsule) {
  const auto* backend = static_cast<const Backend*>(PyCapsule_GetPointer(capsule, kCapsule));
  if (!backend) return nullptr;
  cpu_backend = backend;
  return Py_BuildValue("");
}

PyObject* cuda_build(PyObject*, PyObject*) {
#ifdef PYSCENE_CUDA_ARCHITECTURES
  int driver = 0;
  cudaDriverGetVersion(&driver);
  return Py_BuildValue("sii", PYSCENE_CUDA_ARCHITECTURES, PYSCENE_CUDA_VERSION, driver);
#else
  return Py_BuildValue("sii", "", 0, 0);
#endif
}

PyObject* cpu_has_bfloat16(PyObject*, PyObject*) {
#ifdef __x86_64__
  return PyBool_FromLong(__builtin_cpu_supports("avx512bf16") != 0);
#else
  return PyBool_FromLong(false);
#endif
}

PyObject* compiler(PyObject*, PyObject*) {
#ifdef __clang__
  return Py_BuildValue("s", __VERSION__);
#else
  return Py_BuildValue("s", "GCC " __VERSION__);
#endif
}

PyMethodDef functions[] = {
    {"cpu_levels", levels, METH_NOARGS,
     "(name, backend) for each level that this CPU runs, fastest first."},
    {"current_backend", current_backend, METH_NOARGS, "(name, backend) that serves CPU tensors."},
    {"use_backend", use_backend, METH_O, "Serve CPU tensors with this backend."},
    {"cuda_build", cuda_build, METH_NOARGS, "(architectures, toolkit version, driver version)."},
    {"cpu_has_bfloat16", cpu_has_bfloat16, METH_NOARGS, "Whether the CPU has AVX-512 BF16."},
    {"compiler", compiler, METH_NOARGS, "The C++ compiler that built this module."},
    {}};

PyModuleDef module = {PyModuleDef_HEAD_INIT, "pyscene._C", nullptr, -1, functions, {}, {}, {}, {}};

}  // namespace
}  // namespace pyscene

extern "C" __attribute__((visibility("default"))) PyObject* PyInit__C() {
  return PyModule_Create(&pyscene::module);
}
