#include "runtime.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace lowerpy {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr std::string_view kMagic = "LWPYPARM";
constexpr std::uint64_t kVersion = 1;

// The start of a parameter file. Numbers are little-endian.
struct Header {
  char magic[8];
  std::uint64_t version, payload_bytes, checksum;
  char hash[32];
};
static_assert(sizeof(Header) == 64);

std::uint64_t checksum(const std::byte* data, std::size_t bytes) {
  std::uint64_t sum = 0, word = 0;
  for (std::size_t at = 0; at < bytes; at += sizeof word) {
    std::memcpy(&word, data + at, sizeof word);
    sum += word;
  }
  return sum;
}

std::string quoted(std::string_view name) { return "'" + std::string(name) + "'"; }

}  // namespace

std::string Type::name() const {
  if (kind == 'b') return "bool";
  return (kind == 'f' ? "float" : kind == 'i' ? "int" : "uint") + std::to_string(8 * bytes);
}

std::size_t Tensor::size() const {
  std::size_t count = 1;
  for (Index length : shape) count *= length;
  return count;
}

Runtime::Runtime(const std::string& params_path, Layout layout, std::vector<Tensor> inputs,
                 std::vector<Tensor> outputs)
    : layout_(layout),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)),
      params_(allocate(layout.params_bytes)),
      arena_(allocate(layout.arena_bytes)) {
  load(params_path);
  reset();
}

Runtime::Memory Runtime::allocate(std::size_t bytes) {
  Memory memory(static_cast<std::byte*>(::operator new(bytes, kAlignment)));
#ifdef MADV_HUGEPAGE
  // A run reads all the weights, and with small pages it waits on the page table. This is only advice.
  constexpr std::size_t kHugePage = 2 << 20;
  void* start = memory.get();
  if (std::align(kHugePage, kHugePage, start, bytes)) madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return memory;
}

void Runtime::Free::operator()(std::byte* memory) const { ::operator delete(memory, kAlignment); }

void Runtime::load(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error("cannot open " + path);
  Header header{};
  file.read(reinterpret_cast<char*>(&header), sizeof header);
  if (std::string_view(header.magic, sizeof header.magic) != kMagic)
    throw Error(path + " is not a lowerpy parameter file");
  if (!file) throw Error(path + " is cut short");
  if (header.version != kVersion)
    throw Error(path + " has format version " + std::to_string(header.version) + "; this program reads version " +
                std::to_string(kVersion));
  if (std::string_view(header.hash, sizeof header.hash) != layout_.hash ||
      header.payload_bytes != layout_.params_bytes)
    throw Error(path + " belongs to another model; use the file that was written with this code");
  if (!file.read(reinterpret_cast<char*>(params_.get()), layout_.params_bytes)) throw Error(path + " is cut short");
  if (file.peek() != EOF || checksum(params_.get(), layout_.params_bytes) != header.checksum)
    throw Error(path + " is damaged");
}

void Runtime::reset() {
  std::memset(arena_.get(), 0, layout_.arena_bytes);
  is_set_.assign(inputs_.size(), false);
  has_run_ = false;
}

std::size_t Runtime::find(const std::vector<Tensor>& tensors, std::string_view name, Type type) {
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    const Tensor& tensor = tensors[index];
    if (tensor.name != name) continue;
    if (tensor.type.kind != type.kind || tensor.type.bytes != type.bytes)
      throw Error(quoted(name) + " holds " + tensor.type.name() + ", not " + type.name());
    return index;
  }
  std::string names;
  for (const Tensor& tensor : tensors) names += " " + quoted(tensor.name);
  throw Error(quoted(name) + " is not one of" + names);
}

void Runtime::set_input_bytes(std::size_t index, const void* data, std::size_t bytes) {
  const Tensor& input = inputs_.at(index);
  if (bytes != input.bytes())
    throw Error("input " + quoted(input.name) + " takes " + std::to_string(input.size()) + " " + input.type.name() +
                " elements in " + std::to_string(input.bytes()) + " bytes, not " + std::to_string(bytes) + " bytes");
  const auto* from = static_cast<const unsigned char*>(data);
  if (input.type.kind == 'b')  // A C++ bool has to be exactly 0 or 1.
    std::copy_n(from, bytes, arena<bool>(input.offset));
  else
    std::copy_n(from, bytes, arena<unsigned char>(input.offset));
  is_set_[index] = true;
}

void Runtime::run() {
  for (std::size_t index = 0; index < inputs_.size(); ++index)
    if (!is_set_[index]) throw Error("input " + quoted(inputs_[index].name) + " has to be set before each run");
  std::fill(is_set_.begin(), is_set_.end(), false);
  has_run_ = false;
  compute();
  has_run_ = true;
}

const void* Runtime::output_bytes(std::size_t index) const {
  if (!has_run_) throw Error("there are no outputs before a run has finished");
  return arena<std::byte>(outputs_.at(index).offset);
}

}  // namespace lowerpy
