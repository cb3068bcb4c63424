#pragma once

#include <algorithm>
#include <ctime>

// Of CPU time, in several rounds.
template <typename Work>
double LeastSeconds(const Work& work) {
  std::clock_t least = 0;
  for (int round = 0; round < 9; ++round) {
    const std::clock_t start = std::clock();
    work();
    asm volatile("" ::: "memory");
    least = round == 0 ? std::clock() - start : std::min(least, std::clock() - start);
  }
  return static_cast<double>(least) / CLOCKS_PER_SEC;
}
