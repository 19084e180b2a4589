// run PARAMS IN.bin... OUT.bin... [--repeat N]: run the model on raw tensors.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "@name.h"

namespace {

using lowerpy::Error;

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string content;
  char block[1 << 16];
  while (file.read(block, sizeof block) || file.gcount()) content.append(block, file.gcount());
  if (!file.eof()) throw Error("cannot read " + path);
  return content;
}

void write_file(const std::string& path, const void* data, std::size_t bytes) {
  std::ofstream file(path, std::ios::binary);
  if (!file.write(static_cast<const char*>(data), bytes).flush()) throw Error("cannot write " + path);
}

void describe(const char* role, const std::vector<lowerpy::Tensor>& tensors) {
  for (const lowerpy::Tensor& tensor : tensors) {
    std::string shape;
    for (lowerpy::Index length : tensor.shape) shape += (shape.empty() ? "" : ",") + std::to_string(length);
    std::fprintf(stderr, "  %s %s: %s[%s]\n", role, tensor.name.c_str(), tensor.type.name().c_str(), shape.c_str());
  }
}

int usage() {
  std::fputs("usage: run PARAMS IN.bin... OUT.bin... [--repeat N]\n", stderr);
  return 2;
}

double timed_run(@Class& model, const std::vector<std::string>& inputs) {
  const auto start = std::chrono::steady_clock::now();
  for (std::size_t i = 0; i < inputs.size(); ++i) model.set_input_bytes(i, inputs[i].data(), inputs[i].size());
  model.run();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

int run(const std::vector<std::string>& paths, long repeat) {
  @Class model(paths[0]);
  if (paths.size() != 1 + model.inputs().size() + model.outputs().size()) {
    const int status = usage();
    describe("input", model.inputs());
    describe("output", model.outputs());
    return status;
  }
  auto path = paths.begin() + 1;
  std::vector<std::string> inputs;
  while (inputs.size() < model.inputs().size()) inputs.push_back(read_file(*path++));
  double best = timed_run(model, inputs);
  for (long done = 1; done < repeat; ++done) best = std::min(best, timed_run(model, inputs));
  for (std::size_t i = 0; i < model.outputs().size(); ++i)
    write_file(*path++, model.output_bytes(i), model.outputs()[i].bytes());
  if (repeat) std::printf("%.4f ms\n", best);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  std::vector<std::string> paths;
  long repeat = 0;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--repeat") {
      char* end = nullptr;
      if (++i == argc || (repeat = std::strtol(argv[i], &end, 10)) < 1 || *end) return usage();
    } else if (argument == "-h" || argument.rfind("--", 0) == 0) {
      return usage();
    } else {
      paths.push_back(argument);
    }
  }
  try {
    return paths.empty() ? usage() : run(paths, repeat);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
