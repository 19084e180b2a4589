// What every compiled model has: named inputs and outputs, its parameters, and one arena.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

// A function that its callers know nothing of. GCC 12 can take a loop over fixed addresses for one that
// writes nothing, and then drops the call.
#ifdef __clang__
#define LOWERPY_KERNEL [[gnu::noinline]]
#else
#define LOWERPY_KERNEL [[gnu::noipa]]
#endif

namespace lowerpy {

using Index = std::ptrdiff_t;

// A wrong parameter file, name, type or size, or an index out of range in a run.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] inline Index out_of_range(Index index, Index size) {
  throw Error("index " + std::to_string(index) + " is out of range for an axis of " + std::to_string(size));
}

// An element type, in the manner of NumPy: 'f'loat, 'i'nteger, 'u'nsigned or 'b'ool, and its bytes.
struct Type {
  char kind;
  std::size_t bytes;

  template <typename T>
  static constexpr Type of() {
    if (std::is_same_v<T, bool>) return {'b', 1};
    return {!std::is_integral_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u', sizeof(T)};
  }
  std::string name() const;
};

// An input or output. Its elements are dense and row-major, at `offset` in the arena.
struct Tensor {
  std::string name;
  Type type;
  std::vector<Index> shape;
  std::size_t offset;
  float scale;  // real = scale * (stored - zero_point). It is 0 if the tensor is not quantized.
  std::int32_t zero_point;

  std::size_t size() const;
  std::size_t bytes() const { return size() * type.bytes; }
};

// What ties the generated code to its parameter file.
struct Layout {
  std::string_view hash;
  std::size_t params_bytes, arena_bytes;
};

class Runtime {
 public:
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  virtual ~Runtime() = default;

  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }

  // Copies `count` elements in. A run reuses the inputs' memory, so set each input before each run.
  template <typename T>
  void set_input(std::string_view name, const T* data, std::size_t count) {
    set_input_bytes(find(inputs_, name, Type::of<T>()), data, count * sizeof(T));
  }
  void set_input_bytes(std::size_t index, const void* data, std::size_t bytes);

  void run();

  // The elements stay valid until the next run, so they can be passed to set_input.
  template <typename T>
  const T* output(std::string_view name) const {
    return static_cast<const T*>(output_bytes(find(outputs_, name, Type::of<T>())));
  }
  const void* output_bytes(std::size_t index) const;

  // Forgets the state that a recurrent model keeps between runs, and the inputs and outputs.
  void reset();

 protected:
  Runtime(const std::string& params_path, Layout layout, std::vector<Tensor> inputs, std::vector<Tensor> outputs);
  virtual void compute() = 0;

  template <typename T>
  T* arena(std::size_t offset) const {
    return reinterpret_cast<T*>(arena_.get() + offset);
  }
  template <typename T>
  const T* params(std::size_t offset) const {
    return reinterpret_cast<const T*>(params_.get() + offset);
  }

 private:
  struct Free {
    void operator()(std::byte* memory) const;
  };
  using Memory = std::unique_ptr<std::byte, Free>;

  static Memory allocate(std::size_t bytes);
  static std::size_t find(const std::vector<Tensor>& tensors, std::string_view name, Type type);
  void load(const std::string& path);

  Layout layout_;
  std::vector<Tensor> inputs_, outputs_;
  std::vector<bool> is_set_;
  bool has_run_ = false;
  Memory params_, arena_;

 protected:
  // A library's layers, bound to the memory above when the model is constructed.
  std::vector<std::function<void()>> layers_;
};

}  // namespace lowerpy
