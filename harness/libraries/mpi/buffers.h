// The program's memory that one call of MPI's uses, from the call to the completion of its request.
//
// Bytes are read at the call and written at the completion. On memory that a GPU can use, each is a
// command on a stream of MPI's own, which waits for no other. So the race detector judges them.
// While a request is open, the pageable memory that it will write is poisoned, and counts as
// registered.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "harness/emulator/gpu/machine.h"
#include "harness/libraries/mpi/types.h"

namespace ranktest::internal::mpi {

// Its functions throw MpiError.
class Buffers {
 public:
  // The call must outlast it, and needs only its name and site until Hold().
  explicit Buffers(const Call& call) : call_(call) {}
  Buffers(const Buffers&) = delete;
  Buffers& operator=(const Buffers&) = delete;
  ~Buffers();

  std::string Read(const std::vector<Span>& spans);
  void Expect(const std::vector<Span>& spans);
  // For a call that does not block.
  void Hold();
  // The bytes may be fewer than there is room for.
  void Finish(std::string_view bytes);

 private:
  struct Piece {
    Span span;
    bool write;
    std::shared_ptr<gpu::Allocation> allocation;  // Null for pageable memory, unless it is held.
    bool is_pageable;
    std::size_t digest = 0;   // Of pageable bytes that are held.
    std::string displaced{};  // By the poison.
  };

  // These need the lock of all buffers.
  Piece& Add(const Span& span, bool write);
  void ReportOverlaps(const Span& span, bool write);
  void Use(const Piece& piece, std::size_t bytes, const std::function<void(char*)>& work);
  void Poison(Piece& piece);
  // Returns whether the pageable bytes are as they were, and takes the poison away.
  bool Restore();
  void Release();

  const Call& call_;
  std::vector<Piece> pieces_;
  gpu::Stream stream_;
  bool is_held_ = false;
};

// Reports it if a call is to write what it also reads.
void ReportAliases(const std::vector<Span>& inputs, const std::vector<Span>& outputs);

}  // namespace ranktest::internal::mpi
