// The exact nearest-neighbour search, and the class vote on its result (Shuai et al., eq. 5 and 6).
#pragma once

#include "kernels/array.h"

namespace pyscene {

constexpr int64_t kUnlabelled = -1;

// For each query, the k candidates with the least float32 Σ(q − k)², ties going to the lower row.
// A backend sums in one order, whatever the batch, the tiling and the number of threads. A key
// whose sum is NaN or infinite is no neighbour.
struct Search {
  Array<3> queries;  // B×Q×D, of any float type; B and Q are at least 1, D may be 0
  Array<2> keys;     // N×D, of the same type; 0 ≤ N < 2³¹
  int64_t k;         // 0 ≤ k ≤ N, and 0 only if N is
  void* packed;      // null, or what this backend's PackKeys made of these keys and perhaps more
};

// Rounds keys into the form that a backend filters, so that searches need not. It changes no
// result. Searches of the rows before `first` may run meanwhile.
struct PackKeys {
  Array<2> keys;  // N×D, of any float type; N < 2³¹
  int64_t first;  // 0 ≤ first < N; earlier rows are packed already
  void* packed;   // aligned to 64 bytes; at least packed_bytes(N, D), which is not 0
};

// Neighbours come nearest first, then +inf and -1 if there are fewer than k. A query that is not
// finite gets NaN and -1.
struct Knn {
  Search search;     // B is 1 and k is at least 1
  float* distances;  // Q×k, Euclidean
  int64_t* indices;  // Q×k
};

// An image's candidates are the rows that lie in at least one of its ranges, are labelled, and have
// a finite height. Rows outside its ranges are never read. A query with no neighbour gets a uniform
// belief; one that is not finite, or whose height is not, gets NaN.
struct KnnBelief {
  Search search;
  bool has_ranges;         // without them, each image has the one range [0, N)
  Array<3> ranges;         // B×R×2 integers [start, stop); any order; may be empty or overlap
  int64_t max_candidates;  // 0 to N: the caller's guess at the most rows that an image covers
  Array<1> key_labels;     // N integers
  bool has_heights;
  Array<2> query_heights;  // B×Q, of any float type
  Array<1> key_heights;    // N, of any float type
  int64_t num_classes;     // 1 ≤ num_classes < 2³¹
  float alpha, gamma;      // finite, and not negative
  float* belief;           // B×Q×num_classes, uninitialised
};

// What only the data can show. See Backend for how these are reported.
#define PYSCENE_BAD_RANGE "ranges must satisfy 0 <= start <= stop <= len(keys)"
#define PYSCENE_BAD_KEY_LABEL "key_labels must be -1 (unlabelled) or from 0 to num_classes - 1"

PYSCENE_INLINE bool valid_range(int64_t start, int64_t stop, int64_t rows) {
  return 0 <= start && start <= stop && stop <= rows;
}

PYSCENE_INLINE bool valid_label(int64_t label, int64_t num_classes) {
  return kUnlabelled <= label && label < num_classes;
}

// A neighbour votes with exp(least − cost), where least is the lowest cost among the query's
// neighbours, so that the weights never all underflow. Both arguments are not negative. Measure
// the distance from the nearest neighbour's, or a large one rounds the height's share away.
template <typename Real>
PYSCENE_INLINE Real vote_cost(Real distance, Real height_gap, float alpha, float gamma) {
  return alpha * distance + gamma * height_gap;
}

}  // namespace pyscene
