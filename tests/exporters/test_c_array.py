"""A model as C++ source for TFLite Micro."""

import shutil
import subprocess

import pytest
from support.graphs import f32, model_of, weights

import lowerpy
from lowerpy.exporters import c_array
from lowerpy.ir import ops

# Stands in for Micro's header, with only the methods that the model below may call.
RESOLVER = """
enum TfLiteStatus { kTfLiteOk };
#define TF_LITE_ENSURE_STATUS(call) (call)
namespace tflite { template <int N> struct MicroMutableOpResolver {
  int room = N;
  void AddConv2D() { --room; }
  void AddBatchMatMul() { --room; }
}; }
"""
MAIN = """
#include <cstdint>
#include <cstdio>
#include "1 wake-word.h"
int main() {
  model_1_wake_word_resolver resolver;
  model_1_wake_word_register_ops(resolver);
  std::fwrite(model_1_wake_word_data, 1, model_1_wake_word_size, stdout);
  return resolver.room || reinterpret_cast<std::uintptr_t>(model_1_wake_word_data) % 16;
}
"""


def small_model():
    x = f32(1, 4, 4, 2)
    x.name = "*/ \n#error é\\"
    y = ops.Conv2D()(x, weights(3, 1, 1, 2))
    return model_of([x], [ops.MatMul(transpose_a=True)(y, x)])


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_source_compiles_to_the_file_and_its_operators(tmp_path):
    model = small_model()
    done = lowerpy.convert(model, tmp_path / "1 wake-word.cc")
    expected = lowerpy.convert(model, tmp_path / "a.tflite", target="micro").destination
    (folder := tmp_path / "tensorflow/lite/micro").mkdir(parents=True)
    (folder / "micro_mutable_op_resolver.h").write_text(RESOLVER)
    (tmp_path / "main.cc").write_text(MAIN)
    command = ["g++", "-Wall", "-Werror", "-I.", "main.cc", done.destination]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == expected.read_bytes()
    with c_array.as_tflite(done.destination) as path:
        assert path.read_bytes() == expected.read_bytes()


def test_a_header_of_the_user_is_not_lost(tmp_path):
    (tmp_path / "model.h").write_text("int mine;")
    with pytest.raises(lowerpy.LowerpyError, match="would be lost"):
        lowerpy.convert(small_model(), tmp_path / "model.cc")
    assert [path.name for path in tmp_path.iterdir()] == ["model.h"]
