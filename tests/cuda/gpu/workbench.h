#pragma once

#include <functional>
#include <vector>

#include "core/device.h"
#include "kernels/reference/elements.h"
#include "tests/support/mpi/world.h"

namespace plait::testing {

// Makes and reads contiguous tensors on a device. They live as long as the bench.
class Workbench {
 public:
  explicit Workbench(Device& device) : device_(device) {}

  Tensor uploaded(DType type, Index rows, Index columns,
                  const std::function<double(Index row, Index column)>& value) {
    const Tensor x = Tensor::at(uploads_.emplace_back(rows * columns).data(), type, rows, columns);
    reference::fill(x, value);
    void* memory = memory_.emplace_back(device_.allocate(x.bytes())).get();
    device_.upload(x.data(), memory, x.bytes(), Stream::compute);
    return Tensor::at(memory, type, rows, columns);
  }

  // In fp32. Element i, counted along the rows, is value(i).
  Tensor filled(Index rows, Index columns, const std::function<float(Index)>& value) {
    return uploaded(DType::f32, rows, columns,
                    [&](Index row, Index column) { return value(row * columns + column); });
  }

  void run(const Kernel& kernel) {
    device_.prepare(kernel);
    device_.launch(kernel);
  }

  std::vector<float> read(const Tensor& x) {
    std::vector<float> stored(x.size()), values(x.size());
    device_.download(x.data(), stored.data(), x.bytes(), Stream::compute);
    world().group().wait_until([&] { return device_.idle(Stream::compute); }, "reading a result");
    const Tensor flat = Tensor::at(stored.data(), x.type, 1, x.size());
    for (Index i = 0; i < x.size(); ++i) values[i] = reference::get(flat, 0, i);
    return values;
  }

 private:
  Device& device_;
  std::vector<std::vector<float>> uploads_;
  std::vector<std::shared_ptr<void>> memory_;
};

}  // namespace plait::testing
