// Trains a network of two layers, with each member of a communicator on its share of the samples.
#pragma once

#include <nccl.h>

#include <vector>

struct Trained {
  std::vector<float> weights;
  std::vector<float> losses;  // Of each step, over all samples.
};

// Without `waits_for_sums` it has a bug: the update may come before the gradients are summed.
Trained Train(ncclComm_t comm, int steps, bool waits_for_sums = true);
