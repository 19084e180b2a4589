#include "winograd.h"

#include "simd.h"
#include "threads.h"

namespace lowerpy {
namespace {

using namespace simd;

LOWERPY_INLINE Vector add_times(Vector sum, float factor, Vector x) { return pmadd(broadcast(factor), x, sum); }

// Six cells, `step` apart, to their values at the points 0, 1, -1, 2, -2 and infinity.
LOWERPY_INLINE void to_points(Vector* x, int step) {
  const Vector a = x[0], b = x[step], c = x[2 * step], d = x[3 * step], e = x[4 * step], f = x[5 * step];
  const Vector near_even = add_times(e, -4, c), near_odd = add_times(d, -4, b), far_even = psub(e, c), far_odd = psub(d, b);
  x[0] = add_times(add_times(e, 4, a), -5, c);
  x[step] = padd(near_even, near_odd), x[2 * step] = psub(near_even, near_odd);
  x[3 * step] = add_times(far_even, 2, far_odd), x[4 * step] = add_times(far_even, -2, far_odd);
  x[5 * step] = add_times(add_times(f, 4, b), -5, d);
}

// Six products to four results, in the first four places.
LOWERPY_INLINE void from_points(Vector* x, int step) {
  const Vector near_even = padd(x[step], x[2 * step]), near_odd = psub(x[step], x[2 * step]);
  const Vector far_even = padd(x[3 * step], x[4 * step]), far_odd = psub(x[3 * step], x[4 * step]);
  x[0] = padd(padd(x[0], near_even), far_even);
  x[step] = add_times(near_odd, 2, far_odd);
  x[2 * step] = add_times(near_even, 4, far_even);
  x[3 * step] = padd(add_times(near_odd, 8, far_odd), x[5 * step]);
}

// 36 matrices with a row for each tile. An odd distance between them spreads them over the cache.
struct Planes {
  float* data;
  Index width, stride;

  Planes(float* data, Index block, Index channels)
      : data(data), width((channels + kPanel - 1) / kPanel * kPanel), stride(block * width + kPanel) {}
};

// Where a tile's first result lies.
struct Corner {
  Index image, row, column;

  Corner(const Window& window, Index tile) {
    const Index height = (window.rows.steps + 3) / 4, width = (window.columns.steps + 3) / 4;
    image = tile / width / height, row = tile / width % height * 4, column = tile % width * 4;
  }
};

void spread_tile(const Window& window, const Product job, const float* zeros, Corner at, Index stride, float* to) {
  const float* cells[36];
  for (int i = 0; i < 36; ++i) {
    const Index row = window.rows.start(at.row) + i / 6, column = window.columns.start(at.column) + i % 6;
    const Index cell = (at.image * window.rows.size + row) * window.columns.size + column;
    cells[i] = window.rows.has(row) && window.columns.has(column) ? job.x + cell * job.x_stride : zeros;
  }
  for (Index channel = 0; channel < job.inputs; channel += kLanes) {
    Vector x[36];
    LOWERPY_UNROLL for (int i = 0; i < 6; ++i) {
      LOWERPY_UNROLL for (int j = 0; j < 6; ++j) x[6 * i + j] = load(cells[6 * i + j] + channel, job.inputs - channel);
      to_points(x + 6 * i, 1);
    }
    LOWERPY_UNROLL for (int j = 0; j < 6; ++j) {
      to_points(x + j, 6);
      LOWERPY_UNROLL for (int i = 0; i < 6; ++i) store(to + (6 * i + j) * stride + channel, x[6 * i + j]);
    }
  }
}

void collect_tile(const Window& window, const Product job, Corner at, Index stride, const float* from) {
  const Index width = window.columns.steps, rows = window.rows.steps - at.row, columns = width - at.column;
  const Index corner = (at.image * window.rows.steps + at.row) * width + at.column;
  const Vector low = broadcast(job.clamp.low), high = broadcast(job.clamp.high);
  for (Index channel = 0; channel < job.outputs; channel += kLanes) {
    const Index lanes = job.outputs - channel;
    const Vector bias = job.bias ? load(job.bias + channel, lanes) : broadcast(0);
    Vector x[36];
    LOWERPY_UNROLL for (int j = 0; j < 6; ++j) {
      LOWERPY_UNROLL for (int i = 0; i < 6; ++i) x[6 * i + j] = load(from + (6 * i + j) * stride + channel);
      from_points(x + j, 6);
    }
    LOWERPY_UNROLL for (int i = 0; i < 4; ++i) {
      from_points(x + 6 * i, 1);
      LOWERPY_UNROLL for (int j = 0; j < 4; ++j) {
        if (i >= rows || j >= columns) continue;
        const Index place = (corner + i * width + j) * job.y_stride + channel;
        Vector sum = padd(x[6 * i + j], bias);
        if (job.residual) sum = padd(sum, load(job.residual + place, lanes));
        store(job.y + place, pmin(pmax(sum, low), high), lanes);
      }
    }
  }
}

// Whether no transform or product can overflow.
bool is_moderate(const float* x, Index count) {
  int outliers = 0;
  for (Index i = 0; i < count; ++i) outliers |= !(std::fabs(x[i]) < 1e15f);
  return !outliers;
}

}  // namespace

void convolve_3x3(const Window& window, const float* zeros, const Product& job, const float* spread, Index block,
                  float* scratch) {
  for (Index cells = window.batch * window.rows.size * window.columns.size, step = job.x_stride == job.inputs ? cells : 1, at = 0; at < cells; at += step)
    if (!is_moderate(job.x + at * job.x_stride, step * job.inputs)) return convolve(window, zeros, job);
  const Planes in(scratch, block, job.inputs), out(scratch + 36 * in.stride, block, job.outputs);
  const Index tiles = window.batch * ((window.rows.steps + 3) / 4) * ((window.columns.steps + 3) / 4);
  for (Index start = 0; start < tiles; start += block) {
    const Index count = std::min(block, tiles - start);
    in_parallel(count, 1, 1000 * job.inputs, [&](int, Index tile, Index end) {
      for (; tile < end; ++tile) spread_tile(window, job, zeros, {window, start + tile}, in.stride, in.data + tile * in.width);
    });
    in_parallel(36, 1, count * job.inputs * job.outputs, [&](int, Index plane, Index end) {
      for (; plane < end; ++plane)
        multiply_unshared(count, {job.inputs, out.width, in.width, out.width, in.data + plane * in.stride,
                                  spread + plane * job.inputs * out.width, nullptr, nullptr, out.data + plane * out.stride, {}});
    });
    in_parallel(count, 1, 1000 * job.outputs, [&](int, Index tile, Index end) {
      for (; tile < end; ++tile) collect_tile(window, job, {window, start + tile}, out.stride, out.data + tile * out.width);
    });
  }
}

}  // namespace lowerpy
