// A small library for GPUs, which knows nothing of ranktest.
#pragma once

#include <memory>
#include <vector>

// The ranks that torchrun has started. Each takes the GPU of its local rank.
class Team {
 public:
  Team();
  ~Team();

  // The mean of `values` over all ranks. The second has a bug.
  std::vector<float> Average(const std::vector<float>& values);
  std::vector<float> AverageInAHurry(const std::vector<float>& values);

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;
};
