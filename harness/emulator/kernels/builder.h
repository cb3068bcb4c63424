// Gives out the registers of a kernel while it is decoded.
#pragma once

#include <map>
#include <tuple>

#include "harness/emulator/kernels/code.h"

namespace ranktest::internal::ptx {

class Builder {
 public:
  explicit Builder(Kernel& kernel) : kernel(kernel) {}

  // Throws Damaged if the file becomes too large.
  Register NewRegister(Width width);
  Register PresetRegister(const Preset& preset, Width width);
  Register Constant(U64 value, Width width) {
    return PresetRegister({Preset::Kind::kNumber, value}, width);
  }

  // One that may have served before. Lanes on other paths may still use it, so its width stays.
  Register Borrow(Width width);
  void GiveBack(Register r) { free_[r.width].push_back(r); }

  Kernel& kernel;

 private:
  U32 next_predicate_ = 0;
  std::map<Width, std::vector<Register>> free_;
  std::map<std::tuple<Preset::Kind, U64, Type::Kind, U32, const Variable*, Width>, Register>
      presets_;
};

}  // namespace ranktest::internal::ptx
