// The compiled model. runtime.h has its methods: set_input, run, output and reset.
#pragma once

#include "runtime.h"

class @Class final : public lowerpy::Runtime {
 public:
  // Reads the weights and allocates all memory. Throws lowerpy::Error if the file is not this model's.
  explicit @Class(const std::string& params_path);

 private:
  void compute() override;
};
