// Eigen's own product repacks both operands on every call, into memory that it allocates. Here the weights
// are packed already, and a tile of the result stays in Eigen's vectors until it is finished.
#include "product.h"

#include <algorithm>

#include "simd.h"
#include "threads.h"

namespace lowerpy {
namespace {

using namespace simd;

constexpr int kWidestTile = kRegisters / 8;  // In vectors. Six rows of that leave registers for the operands.
constexpr Index kBlockFloats = 32 * 1024;    // Of x: these stay in the cache while all weights pass over them.
constexpr Index kBlockStep = 24;             // Every height of tile divides this.

constexpr Index kLine = kPanel * sizeof(float);
struct Job : Product {
  const Window* window;  // Null for a plain product.
  const float* zeros;
  Index depth;
};

// `Rows` rows of the result, by `Vectors` vectors from `column` on.
template <int Rows, int Vectors>
class Tile {
 public:
  LOWERPY_INLINE Tile(const Job& job, Index column, std::uintptr_t coming) : job_(job), column_(column), coming_(coming) {
    LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Index at = column + v * kLanes;
      weights_[v] = job.weights + at / kPanel * kPanel * job.depth + at % kPanel;
      const Vector bias = job.bias ? load(job.bias + at, lanes(v)) : broadcast(0);
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) sums_[r][v] = bias;
    }
  }

  // Only `count` rows exist. The others repeat the last, and are not stored.
  LOWERPY_INLINE void add_rows(Index first, Index count) {
    const float* rows[Rows];
    LOWERPY_UNROLL for (int r = 0; r < Rows; ++r)
      rows[r] = job_.x + (first + std::min<Index>(r, count - 1)) * job_.x_stride;
    add(rows, job_.inputs);
  }

  LOWERPY_INLINE void add_windows(Pixel at, Index count) {
    const Axis &down = job_.window->rows, &across = job_.window->columns;
    auto [image, row, column] = at;
    const bool is_dense = across.dilation == 1 && job_.x_stride == job_.inputs;
    if (is_dense && column + Rows <= across.steps && down.has_window(down.start(row)) && across.start(column) >= 0 &&
        across.has_window(across.start(column + Rows - 1))) {
      Index cell = (image * down.size + down.start(row)) * across.size + across.start(column);
      for (Index i = 0; i < down.taps; ++i, cell += down.dilation * across.size) {
        const float* rows[Rows];
        LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) rows[r] = job_.x + (cell + r * across.stride) * job_.inputs;
        add(rows, across.taps * job_.inputs);
      }
      return;
    }
    Index top[Rows], left[Rows], corner[Rows];
    // Where a row of taps is contiguous it is one run, which matters for an image of three channels.
    bool whole_rows = is_dense;
    for (int r = 0; r < Rows; ++r) {
      top[r] = down.start(row), left[r] = across.start(column);
      corner[r] = ((image * down.size + top[r]) * across.size + left[r]) * job_.x_stride;
      whole_rows &= across.has_window(left[r]);
      if (r + 1 < count && ++column == across.steps) {
        column = 0;
        if (++row == down.steps) row = 0, ++image;
      }
    }
    const Index run = whole_rows ? across.taps : 1;
    for (Index i = 0; i < down.taps; ++i) {
      for (Index j = 0; j < across.taps; j += run) {
        const Index dy = i * down.dilation, dx = j * across.dilation;
        const Index offset = (dy * across.size + dx) * job_.x_stride;
        const float* rows[Rows];
        LOWERPY_UNROLL for (int r = 0; r < Rows; ++r)
          rows[r] = down.has(top[r] + dy) && across.has(left[r] + dx) ? job_.x + (corner[r] + offset) : job_.zeros;
        add(rows, run * job_.inputs);
      }
    }
  }

  LOWERPY_INLINE void finish(Index first, Index count) {
    const Vector low = broadcast(job_.clamp.low), high = broadcast(job_.clamp.high);
    if (!job_.residual && count >= Rows && lanes(Vectors - 1) >= kLanes) {
      float* y = job_.y + first * job_.y_stride + column_;
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r)
        LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) store(y + r * job_.y_stride + v * kLanes, pmin(pmax(sums_[r][v], low), high));
      return;
    }
    LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) {
      if (r >= count) break;
      LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Index at = (first + r) * job_.y_stride + column_ + v * kLanes;
        const Vector sum = job_.residual ? padd(sums_[r][v], load(job_.residual + at, lanes(v))) : sums_[r][v];
        store(job_.y + at, pmin(pmax(sum, low), high), lanes(v));
      }
    }
  }

 private:
  LOWERPY_INLINE Index lanes(int v) const { return v + 1 < Vectors ? kLanes : job_.outputs - column_ - v * kLanes; }

  LOWERPY_INLINE void add(const float* const (&rows)[Rows], Index length) {
    for (Index k = 0; k < length; ++k) {
      if constexpr (kLanes > 1 && Vectors > 1) __builtin_prefetch(reinterpret_cast<const void*>(coming_ + k * kLine), 0, 2);
      Vector w[Vectors];
      LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) w[v] = load(weights_[v] + k * kPanel);
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vector x = broadcast(rows[r][k]);
        LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) sums_[r][v] = pmadd(x, w[v], sums_[r][v]);
      }
    }
    LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) weights_[v] += length * kPanel;
    coming_ += length * kLine;
  }

  const Job& job_;
  const Index column_;
  std::uintptr_t coming_;  // Weights to fetch from memory meanwhile.
  const float* weights_[Vectors];
  Vector sums_[Rows][Vectors];
};

// The job is a copy so that the compiler can tell that storing results does not change it.
template <int Rows, int Vectors>
LOWERPY_KERNEL void compute_tiles(const Job job, Index column, Index first, Index end, Index turn = 0) {
  Pixel pixel = job.window ? Pixel::numbered(*job.window, first) : Pixel{};
  // Each of the first tiles fetches one of the panels that follow, which may be the next layer's.
  constexpr Index panels = (Vectors * kLanes + kPanel - 1) / kPanel;
  for (; first < end; first += Rows, ++turn) {
    const Index coming = column / kPanel + (Rows > 1 && turn < panels ? panels + turn : 0);
    Tile<Rows, Vectors> tile(job, column, reinterpret_cast<std::uintptr_t>(job.weights) + coming * job.depth * kLine);
    if (job.window) {
      tile.add_windows(pixel, end - first);
      pixel.advance(*job.window, Rows);
    } else {
      tile.add_rows(first, end - first);
    }
    tile.finish(first, end - first);
  }
}

// The strip of `vectors` vectors that starts at `column`, for the rows from `first` to `end`.
template <int Vectors = kWidestTile>
void compute_strip(const Job& job, Index column, Index vectors, Index first, Index end) {
  if constexpr (Vectors > 1)
    if (vectors < Vectors) return compute_strip<Vectors - 1>(job, column, vectors, first, end);
  constexpr int rows = Vectors == kWidestTile ? 6 : 8;
  // A single row is slow, so a few spare rows share out the last whole tile's.
  const Index spare = (end - first) % rows;
  if (end - first < 3) return compute_tiles<1, Vectors>(job, column, first, end);
  const Index lower = spare == 0 || spare > 4 ? 0 : spare < 3 && rows == 6 ? std::min(spare + rows, end - first) : spare;
  compute_tiles<rows, Vectors>(job, column, first, end - lower);
  if (lower) compute_tiles<4, Vectors>(job, column, end - lower, end, (end - lower - first) / rows);
}

void compute_part(const Job& job, Index first, Index end, Index first_column, Index end_column) {
  const Index block = std::max<Index>(kBlockFloats / kBlockStep / std::max<Index>(job.inputs, 1), 9) * kBlockStep;
  for (; first < end; first += block)
    for (Index column = first_column; column < end_column;) {
      // Two strips of three vectors are faster than one of four and one or two.
      const Index rest = (end_column - column + kLanes - 1) / kLanes;
      const Index vectors = kWidestTile == 4 && (rest == 5 || rest == 6 || rest == 9) ? 3 : std::min<Index>(rest, kWidestTile);
      compute_strip(job, column, vectors, first, std::min(first + block, end));
      column += vectors * kLanes;
    }
}

// Threads divide the larger operand between them.
void compute(const Job& job, Index rows) {
  const bool by_rows = rows > job.outputs;
  const Index count = by_rows ? rows : job.outputs, cost = job.depth * (by_rows ? job.outputs : rows);
  in_parallel(count, by_rows ? kBlockStep : kWidestTile * kLanes, cost, [&](int, Index first, Index end) {
    by_rows ? compute_part(job, first, end, 0, job.outputs) : compute_part(job, 0, rows, first, end);
  });
}

}  // namespace

void multiply(Index rows, const Product& product) { compute({product, nullptr, nullptr, product.inputs}, rows); }

void multiply_unshared(Index rows, const Product& product) {
  compute_part({product, nullptr, nullptr, product.inputs}, 0, rows, 0, product.outputs);
}

void convolve(const Window& window, const float* zeros, const Product& product) {
  const Index depth = window.rows.taps * window.columns.taps * product.inputs;
  compute({product, &window, zeros, depth}, window.batch * window.rows.steps * window.columns.steps);
}

void pack(Index depth, Index outputs, Index depth_stride, Index output_stride, const float* matrix, float* panels) {
  for (Index column = 0; column < outputs; column += kPanel) {
    const Index count = std::min(kPanel, outputs - column);
    for (Index k = 0; k < depth; ++k, panels += kPanel) {
      const float* from = matrix + k * depth_stride + column * output_stride;
      if (count == kPanel && output_stride == 1)
        std::memcpy(panels, from, kPanel * sizeof(float));
      else
        for (Index i = 0; i < kPanel; ++i) panels[i] = i < count ? from[i * output_stride] : 0;
    }
  }
}

}  // namespace lowerpy
