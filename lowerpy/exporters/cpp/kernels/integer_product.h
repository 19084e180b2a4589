// Integer dense layers and convolutions.
#pragma once

#include "fixed.h"
#include "threads.h"

namespace lowerpy::integer {

// The weights are cut into panels [depth / 4, 16 outputs, 4]. The last panel is only as wide as it has
// to be: a vector reads past its rows, into lanes that are never stored.
constexpr Index kPanel = 16;

// y = scaling(x * (weights - weight_zero) + bias), `block` rows at a time. The bias has taken in `x_zero`.
template <typename X, typename Y>
struct Product {
  Index inputs, outputs, x_stride, y_stride, block;
  const X* x;
  const int8_t* weights;
  const typename Sums<X>::Bias* bias;
  Y* y;
  int32_t x_zero, weight_zero;
  Scaling scaling;
};

// Rows of the left-hand matrix, and where their results go.
template <typename X, typename Y>
struct Block {
  const X* x;
  Index stride, depth, count;
  Y* y;
};

// `Rows` rows at a time, by `Vectors` vectors from `column` on, and then what is left in lower tiles.
template <int Rows, int Vectors, typename X, typename Y>
LOWERPY_KERNEL void compute_tiles(const Product<X, Y>& job, Block<X, Y> block, Index column) {
  using Sum = typename Sums<X>::Sum;
  using Factors = typename Sums<X>::Factors;
  constexpr int lanes = Sums<X>::kCount;
  const Index padded = (block.depth + 3) & ~3, y_stride = job.y_stride, rest = job.outputs - column;
  // Only the last vector can lie in a narrow panel, unless they all share one.
  const auto step_at = [&](Index at) { return 4 * std::min(kPanel, job.outputs - (at & -kPanel)); };
  const Index last_step = step_at(column + (Vectors - 1) * lanes);
  for (; block.count >= Rows; block.count -= Rows, block.x += Rows * block.stride, block.y += Rows * y_stride) {
    Sum sums[Rows][Vectors];
    const int8_t* weights[Vectors];
    LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Index at = column + v * lanes;
      weights[v] = lanes < kPanel && v ? weights[0] + 4 * v * lanes
                                       : job.weights + (at & -kPanel) * padded + (at & (kPanel - 1)) * 4;
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = widen<Sum>(job.bias + at);
    }
    for (const X *x = block.x, *end = x + padded; x != end; x += 4) {
      Factors w[Vectors];
      LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) {
        w[v] = Factors::weights(weights[v]);
        weights[v] += lanes == kPanel && v + 1 < Vectors ? 4 * kPanel : last_step;
      }
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) {
        const Factors inputs = Factors::inputs(x + r * block.stride);
        LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = inputs.add_to(sums[r][v], w[v]);
      }
    }
    if constexpr (std::is_unsigned_v<X>) {
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r) {
        const int32_t total = sum_bytes(block.x + r * block.stride, block.depth);
        LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] -= total * job.weight_zero;
      }
    }
    LOWERPY_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Scaler<Sum> scaler(job.scaling, column + v * lanes);
      const Index count = v + 1 < Vectors ? lanes : rest - v * lanes;
      LOWERPY_UNROLL for (int r = 0; r < Rows; ++r)
        narrow(block.y + r * y_stride + column + v * lanes, scaler(sums[r][v]), count);
    }
  }
  if constexpr (Rows > 1)
    if (block.count) compute_tiles<(Rows > 4 ? 4 : 1), Vectors>(job, block, column);
}

// The widest strip of the result that starts at `column`.
template <int Vectors, typename X, typename Y>
LOWERPY_INLINE void compute_strip(const Product<X, Y>& job, const Block<X, Y>& block, Index column) {
  if constexpr (Vectors > 1)
    if (job.outputs - column <= (Vectors - 1) * Sums<X>::kCount) return compute_strip<Vectors - 1>(job, block, column);
  constexpr int rows = Sums<X>::kCount == 1 ? 2 : Vectors == 3 ? 4 : std::min(kTileSums / Vectors, 8);
  compute_tiles<rows, Vectors>(job, block, column);
}

template <typename X, typename Y>
void compute_block(const Product<X, Y>& job, const Block<X, Y>& block) {
  for (Index column = 0; column < job.outputs; column += kTileVectors * Sums<X>::kCount)
    compute_strip<kTileVectors>(job, block, column);
}

// Reads the rows in place. Their length is a multiple of 4.
template <typename X, typename Y>
LOWERPY_KERNEL void multiply(Index rows, const Product<X, Y>& job) {
  in_parallel(rows, job.block, job.inputs * job.outputs / 4, [&](int, Index first, Index end) {
    for (; first < end; first += job.block) {
      const Index count = std::min(job.block, end - first);
      compute_block(job, {job.x + first * job.x_stride, job.x_stride, job.inputs, count, job.y + first * job.y_stride});
    }
  });
}

// A transposed convolution sees the cells of its image this far apart, with padding between them.
struct Gaps {
  Index rows, columns;
};

// Lays out the windows of up to `most` neighbours as rows, `stride` apart, with the zero point for padding.
// Returns how many: all that lie inside the image's width, or else one.
template <typename X, typename Y>
LOWERPY_INLINE Index copy_windows(const Window& window, Gaps gaps, const Product<X, Y>& job, Pixel at, Index most,
                                  Index stride, X* to) {
  const Axis& axis = window.columns;
  const Taps down(window.rows, at.row), across(axis, at.column);
  const Index taps = axis.taps, inputs = job.inputs, inside = across.end - across.first;
  const bool has_gaps = gaps.rows * gaps.columns > 1, is_dense = !has_gaps && axis.dilation == 1 && job.x_stride == inputs;
  const Index count = is_dense && inside == taps ? std::min(most, (axis.size - taps - across.cell) / axis.stride + 1) : 1;
  if (has_gaps || inside < taps || down.end - down.first < window.rows.taps) std::fill_n(to, count * stride, X(job.x_zero));
  if (is_dense) {
    const Index width = axis.size * inputs, step = axis.stride * inputs, bytes = inside * inputs * sizeof(X);
    Index start = (at.image * window.rows.size + down.cell) * width + across.cell * inputs;
    for (Index i = down.first; i < down.end && inside > 0; ++i, start += window.rows.dilation * width) {
      const X* from = job.x + start;
      X* row = to + (i * taps + across.first) * inputs;
      for (Index n = 0; n < count; ++n) copy_bytes(row + n * stride, from + n * step, bytes);
    }
    return count;
  }
  const Index height = (window.rows.size - 1) / gaps.rows + 1, width = (axis.size - 1) / gaps.columns + 1;
  for (Index i = down.first, y = down.cell; i < down.end; ++i, y += window.rows.dilation) {
    for (Index j = across.first, x = across.cell; j < across.end; ++j, x += axis.dilation) {
      if (y % gaps.rows || x % gaps.columns) continue;
      const Index cell = (at.image * height + y / gaps.rows) * width + x / gaps.columns;
      copy_bytes(to + (i * taps + j) * inputs, job.x + cell * job.x_stride, inputs * sizeof(X));
    }
  }
  return 1;
}

// `scratch` holds a block of windows for each thread, each window padded to a multiple of 4.
template <typename X, typename Y>
LOWERPY_KERNEL void convolve(const Window window, Gaps gaps, X* scratch, const Product<X, Y> job) {
  const Index depth = window.rows.taps * window.columns.taps * job.inputs, stride = (depth + 3) & ~3;
  const Index width = window.columns.steps, height = window.rows.steps;
  in_parallel(window.batch * height * width, job.block, depth * job.outputs / 4, [&](int part, Index first, Index end) {
    X* const rows = scratch + part * job.block * stride;
    Pixel at = Pixel::numbered(window, first);
    for (; first < end; first += job.block) {
      const Index count = std::min(job.block, end - first);
      for (Index r = 0, copied; r < count; r += copied, at.advance(window, copied))
        copied = copy_windows(window, gaps, job, at, std::min(count - r, width - at.column), stride, rows + r * stride);
      compute_block(job, {rows, stride, depth, count, job.y + first * job.y_stride});
    }
  });
}

}  // namespace lowerpy::integer
