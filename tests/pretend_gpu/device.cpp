// A device "cuda:0" for torch's CPU build. Its tensors lie in host memory, and each operator runs
// its CPU kernel, once the arguments have passed CUDA's rules.

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/library.h>

#include <algorithm>
#include <map>

bool refuses_waits = false;  // torch.cuda.set_sync_debug_mode("error")

namespace {

using at::Tensor;
using c10::DispatchKey;
using c10::IValue;
using c10::Storage;

const c10::Device GPU(c10::kCUDA, 0), CPU(c10::kCPU);

struct Guard : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device exchangeDevice(c10::Device) const override { return GPU; }
  c10::Device getDevice() const override { return GPU; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, GPU);
  }
  c10::Stream getDefaultStream(c10::Device) const override { return getStream(GPU); }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};
C10_REGISTER_GUARD_IMPL(CUDA, Guard);

void release(void* host) { delete static_cast<Storage*>(host); }

Tensor view_like(const Tensor& like, Storage storage, DispatchKey key) {
  auto view = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), key, like.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                    like.storage_offset());
  return view;
}

// Takes one call's arguments to the host and its results back, with no copy of their values.
struct Call {
  std::vector<std::pair<Tensor, Tensor>> tensors;  // on the host, and on the device
  std::map<c10::StorageImpl*, Storage> storages;   // the device's, by the host's
  bool has_host_array = false;

  Storage to_host(const Storage& storage) {
    auto* owner = storage.data_ptr().cast_context<Storage>(release);
    Storage host = owner ? *owner : Storage({}, storage.nbytes(), {storage.mutable_data(), CPU});
    storages[host.unsafeGetStorageImpl()] = storage;
    return host;
  }

  Storage to_device(const Storage& host) {
    Storage& storage = storages[host.unsafeGetStorageImpl()];
    if (!storage) storage = Storage({}, 0, {nullptr, GPU}, c10::GetAllocator(c10::kCPU), true);
    if (!storage.data() || storage.data() != host.data()) {  // new, or resized
      storage.set_data_ptr_noswap({host.mutable_data(), new Storage(host), release, GPU});
      storage.set_nbytes(host.nbytes());
    }
    return storage;
  }

  Tensor to_host(const Tensor& tensor) {
    has_host_array |= tensor.is_cpu() && tensor.dim();
    if (!tensor.is_cuda()) return tensors.emplace_back(tensor, tensor).first;
    for (auto& [host, given] : tensors)
      if (given.is_same(tensor)) return host;
    Tensor host = view_like(tensor, to_host(tensor.storage()), DispatchKey::CPU);
    return tensors.emplace_back(host, tensor).first;
  }

  Tensor to_device(const Tensor& result) {
    for (auto& [host, given] : tensors) {
      if (!host.is_same(result)) continue;
      if (given.is_cuda()) {  // it was written to, and may have changed its shape
        auto* impl = given.unsafeGetTensorImpl();
        impl->set_storage_keep_dtype(to_device(host.storage()));
        impl->set_sizes_and_strides(host.sizes(), host.strides(), host.storage_offset());
      }
      return given;
    }
    return view_like(result, to_device(result.storage()), DispatchKey::CUDA);
  }

  IValue moved(const IValue& value, bool up) {
    if (value.isTensor() && value.toTensor().defined())
      return up ? to_device(value.toTensor()) : to_host(value.toTensor());
    if (value.isStorage()) return to_host(value.toStorage());
    if (value.isDevice()) return CPU;
    TORCH_CHECK(!value.isGenerator(), "Expected a 'cuda' device type for generator");
    if (!value.isList()) return value;
    auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, moved(list.get(i), up));
    return list;
  }
};

void run(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const std::string& name = op.schema().name();
  auto arguments = stack->end() - op.schema().arguments().size();
  auto starts_with = [&](std::initializer_list<std::string> starts) {
    return std::ranges::any_of(starts, [&](auto& one) { return name.starts_with("aten::" + one); });
  };
  bool is_copy = name == "aten::copy_";
  bool is_indexing = name == "aten::index" || name == "aten::_index_put_impl_";
  Call call;
  for (auto value = arguments; value != stack->end(); ++value) {
    bool before = call.has_host_array;
    *value = call.moved(*value, false);
    if (is_indexing && value->isList()) call.has_host_array = before;  // indices may be anywhere
  }
  TORCH_CHECK(!call.has_host_array || is_copy, name,
              ": Expected all tensors to be on the same device");
  if (starts_with({"mm", "bmm", "addmm", "avg_pool", "max_pool", "adaptive_", "_adaptive_",
                   "upsample_bi", "_upsample_bi"}))
    TORCH_CHECK(call.tensors[0].first.is_floating_point(), name, ": CUDA has it for floats only");
  bool waits = is_copy ? call.tensors.front().second.is_cpu() != call.tensors.back().second.is_cpu()
                       : starts_with({"_local_scalar", "nonzero", "masked_select", "_unique",
                                      "unique", "bincount", "repeat_interleave", "equal"});
  TORCH_CHECK(!(waits && refuses_waits), name, ": called a synchronizing CUDA operation");

  at::AutoDispatchBelowADInplaceOrView untracked;
  op.redispatchBoxed(c10::DispatchKeySet(DispatchKey::CPU), stack);
  for (auto value = stack->end() - op.schema().returns().size(); value != stack->end(); ++value)
    *value = call.moved(*value, true);
}

torch::CppFunction kernel() { return torch::CppFunction::makeFromBoxedFunction<run>(); }

}  // namespace

TORCH_LIBRARY_IMPL(_, CUDA, m) { m.fallback(kernel()); }

// For an operator that has a kernel for CUDA already, which the fallback would not replace.
extern "C" void take_over(const char* space, const char* name) {
  auto* library = new torch::Library(torch::Library::IMPL, space, DispatchKey::CUDA, __FILE__, 0);
  library->impl(name, kernel());
}

namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return false; }
  DeviceIndex deviceCount() const override { return 1; }
  DeviceIndex getCurrentDevice() const override { return 0; }
  Device getDeviceFromPtr(void*) const override { return GPU; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}  // namespace at
