#include <limits>

#include "csrc/call.h"

namespace pyscene {
namespace {

Array<2> key_rows(const Call& call, const Tensor& keys) {
  require(keys.dim() == 2, "keys must be N×D, not ", keys);
  require(keys.size(0) <= INT32_MAX, "there must be fewer than 2³¹ keys, not ", keys.size(0));
  return call.floats<2>(keys, "keys");
}

// Null where there is nothing to pack.
void* packed_memory(const Call& call, const Array<2>& keys, const Tensor& packed) {
  const int64_t bytes = call.backend().packed_bytes(keys.size[0], keys.size[1]);
  if (bytes == 0 || keys.size[0] == 0) return nullptr;
  const Array<1> memory = call.integers<1>(packed, "packed");
  require(packed.dim() == 1 && memory.stride[0] == 1 && memory.size[0] >= bytes &&
              uintptr_t(memory.data) % 64 == 0,
          "packed must come from allocate_packed, with room for all keys");
  return memory.data;
}

Tensor allocate_packed(const Tensor& keys, int64_t capacity) {
  const Call call(keys);
  const int64_t width = key_rows(call, keys).size[1];
  return call.empty({call.backend().packed_bytes(capacity, width)}, ScalarType::Byte);
}

void pack_keys(const Tensor& keys, int64_t first, const Tensor& packed) {
  Call call(keys);
  const Array<2> rows = key_rows(call, keys);
  require(0 <= first && first <= rows.size[0], "first must be from 0 to N, not ", first);
  void* memory = packed_memory(call, rows, packed);
  if (memory && first < rows.size[0]) call.backend().pack_keys({rows, first, memory}, call);
}

Search make_search(const Call& call, const Tensor& queries, const Tensor& keys, int64_t k,
                   const std::optional<Tensor>& packed) {
  Search search{call.floats<3>(queries, "queries"), key_rows(call, keys)};
  search.k = std::min(k, keys.size(0));
  if (packed) search.packed = packed_memory(call, search.keys, *packed);
  require(search.queries.size[2] == search.keys.size[1], "queries ", queries, " and keys ", keys,
          " must have the same number of features");
  require(search.queries.dtype == search.keys.dtype, "queries and keys must have one type, not ",
          type_name(queries), " and ", type_name(keys));
  require(k >= 1, "k must be at least 1, not ", k);
  return search;
}

std::tuple<Tensor, Tensor> knn(const Tensor& queries, const Tensor& keys, int64_t k,
                               std::optional<Tensor> packed) {
  require(queries.dim() == 2, "queries must be Q×D, not ", queries);
  Call call(queries);
  const Search search = make_search(call, queries, keys, k, packed);
  const Tensor distances = call.empty({queries.size(0), search.k}, ScalarType::Float);
  const Tensor indices = call.empty({queries.size(0), search.k}, ScalarType::Long);
  if (distances.numel())
    call.backend().knn({search, output<float>(distances), output<int64_t>(indices)}, call);
  return {distances, indices};
}

Tensor knn_belief(const Tensor& queries, const Tensor& keys, const Tensor& key_labels,
                  int64_t num_classes, std::optional<Tensor> query_heights,
                  std::optional<Tensor> key_heights, std::optional<Tensor> ranges,
                  int64_t max_candidates, int64_t k, double alpha, double gamma,
                  std::optional<Tensor> packed) {
  require(queries.dim() == 2 || queries.dim() == 3, "queries must be Q×D or B×Q×D, not ", queries);
  Call call(queries);
  KnnBelief problem{};
  problem.search = make_search(call, queries, keys, k, packed);
  const auto each_query = queries.sizes().slice(0, queries.dim() - 1);
  const auto each_key = keys.sizes().slice(0, 1);

  require(key_labels.sizes().equals(each_key), "key_labels ", key_labels,
          " must have one label for each row of keys ", keys);
  problem.key_labels = call.integers<1>(key_labels, "key_labels");
  require(1 <= num_classes && num_classes <= INT32_MAX,
          "num_classes must be from 1 to 2³¹ − 1, not ", num_classes);
  problem.num_classes = num_classes;

  require(query_heights.has_value() == key_heights.has_value(),
          "pass both query_heights and key_heights, or neither");
  if ((problem.has_heights = key_heights.has_value())) {
    require(query_heights->sizes().equals(each_query), "query_heights ", *query_heights,
            " must have one height for each row of queries ", queries);
    require(key_heights->sizes().equals(each_key), "key_heights ", *key_heights,
            " must have one height for each row of keys ", keys);
    problem.query_heights = call.floats<2>(*query_heights, "query_heights");
    problem.key_heights = call.floats<1>(*key_heights, "key_heights");
  }

  if ((problem.has_ranges = ranges.has_value())) {
    const bool batched = queries.dim() == 3;
    require(ranges->dim() == queries.dim() && ranges->sizes().back() == 2 &&
                (!batched || ranges->size(0) == queries.size(0)),
            "ranges must be ", batched ? "B×R×2" : "R×2", " for queries ", queries, ", not ",
            *ranges);
    problem.ranges = call.integers<3>(*ranges, "ranges");
  }

  require(max_candidates >= 0, "max_candidates must not be negative, not ", max_candidates);
  problem.max_candidates = ranges ? std::min(max_candidates, keys.size(0)) : keys.size(0);

  constexpr double kLargest = std::numeric_limits<float>::max();
  require(0 <= alpha && alpha <= kLargest && 0 <= gamma && gamma <= kLargest,
          "alpha and gamma must be finite and not negative, not ", alpha, " and ", gamma);
  problem.alpha = alpha;
  problem.gamma = gamma;

  std::vector<int64_t> shape = each_query.vec();
  shape.push_back(num_classes);
  const Tensor belief = call.empty(shape, ScalarType::Float);
  problem.belief = output<float>(belief);
  if (belief.numel()) call.backend().knn_belief(problem, call);
  return belief;
}

void implement(torch::stable::detail::StableLibrary& m) {
  m.impl("allocate_packed", TORCH_BOX(&allocate_packed));
  m.impl("pack_keys", TORCH_BOX(&pack_keys));
  m.impl("knn", TORCH_BOX(&knn));
  m.impl("knn_belief", TORCH_BOX(&knn_belief));
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(pyscene, m) {
  m.def("allocate_packed(Tensor keys, int capacity) -> Tensor");
  m.def("pack_keys(Tensor keys, int first, Tensor(a!) packed) -> ()");
  m.def("knn(Tensor queries, Tensor keys, int k, Tensor? packed=None) -> (Tensor, Tensor)");
  m.def(
      "knn_belief(Tensor queries, Tensor keys, Tensor key_labels, int num_classes, "
      "Tensor? query_heights, Tensor? key_heights, Tensor? ranges, SymInt max_candidates, int k, "
      "float alpha, float gamma, Tensor? packed=None) "
      "-> Tensor");
}
STABLE_TORCH_LIBRARY_IMPL(pyscene, CPU, m) { implement(m); }
STABLE_TORCH_LIBRARY_IMPL(pyscene, CUDA, m) { implement(m); }

}  // namespace pyscene
