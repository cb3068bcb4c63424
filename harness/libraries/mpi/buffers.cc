#include "harness/libraries/mpi/buffers.h"

#include <algorithm>
#include <cstring>

#include "harness/emulator/gpu/own_gpus.h"
#include "harness/libraries/mpi/errors.h"
#include "harness/runner/calls/footprint.h"
#include "harness/runner/rank/context.h"
#include "harness/runner/rank/emulator.h"

namespace ranktest::internal::mpi {
namespace {

struct AllBuffers {
  std::mutex mutex;
  // The pageable ones that are held, by the numbers of their calls.
  FootprintIndex index;
  std::map<std::uint64_t, Buffers*> held;
  std::vector<gpu::Stream> idle_streams;
};

AllBuffers& TheBuffers() {
  static auto* const all = new AllBuffers;
  return *all;
}

bool HasGpus() { return InstalledEmulator() != nullptr; }

std::size_t DigestOf(const char* bytes, std::size_t count) {
  return std::hash<std::string_view>()({bytes, count});
}

ByteRegion RegionOf(const Span& span) {
  return ByteRegion::Between(span.address, span.address + span.bytes());
}

// The name must outlast the rank.
std::string_view Lasting(const std::string& name) {
  static auto& names = *new std::set<std::string>;
  return *names.insert(name).first;
}

}  // namespace

Buffers::~Buffers() {  // NOLINT(bugprone-exception-escape): nothing could be done about it.
  const std::scoped_lock lock(TheBuffers().mutex);
  Release();
}

void Buffers::ReportOverlaps(const Span& span, bool write) {
  AllBuffers& all = TheBuffers();
  std::set<std::uint64_t> others;
  all.index.AnyConflict(write ? Footprint{{}, {RegionOf(span)}} : Footprint{{RegionOf(span)}, {}},
                        [&](std::uint64_t number, const ByteRegion& /*own*/) {
                          others.insert(number);
                          return false;
                        });
  for (const std::uint64_t number : others) {
    Buffers& other = *all.held.at(number);
    ThisRank().calls().Report({write ? Misuse::kWrittenInFlight : Misuse::kReadInFlight,
                               other.call_, call_.mpi_name, call_.site});
    // So that this is said once, and the program can go on.
    other.Restore();
    other.Release();
  }
}

Buffers::Piece& Buffers::Add(const Span& span, bool write) {
  ReportOverlaps(span, write);
  const void* const pointer = gpu::AsPointer(span.address);
  const auto allocation = HasGpus() ? TheGpus().memory().Find(pointer) : nullptr;
  Require(allocation != nullptr || !HasGpus() || !TheGpus().memory().IsGpuPointer(pointer),
          MPI_ERR_BUFFER,
          "was given GPU memory that has been freed, or lies outside any allocation");
  if (allocation != nullptr && span.bytes() > allocation->end() - span.address) {
    throw MpiError(MPI_ERR_BUFFER,
                   "was given " + Count(span.bytes(), "byte") + " from byte " +
                       std::to_string(span.address - allocation->begin) + " of an allocation of " +
                       Count(allocation->bytes, "byte"),
                   "MPI counts elements, not bytes.");
  }
  return pieces_.emplace_back(Piece{span, write, allocation, allocation == nullptr});
}

void Buffers::Use(const Piece& piece, std::size_t bytes, const std::function<void(char*)>& work) {
  const std::uintptr_t address = piece.span.address;
  if (piece.allocation == nullptr) {
    work(gpu::AsPointer(address));
    return;
  }
  gpu::Machine& gpus = TheGpus();
  if (std::vector<gpu::Stream>& idle = TheBuffers().idle_streams; !stream_ && !idle.empty()) {
    stream_ = std::move(idle.back());
    idle.pop_back();
  } else if (!stream_) {
    stream_ = gpus.CreateStream(
        {gpu::kNoGpu, gpu::StreamInfo::Kind::kNonBlocking, 0, std::string(kMpiStream)});
  }
  gpus.FollowUpload(*piece.allocation, stream_);
  const std::string_view op = Lasting(call_.mpi_name);
  gpu::Operand operand{piece.allocation,
                       {ByteRegion::Between(address, address + bytes), piece.write},
                       piece.span.basic->name,
                       {static_cast<std::int64_t>(bytes / piece.span.basic->extent)}};
  gpus.AwaitEnd(gpus.Enqueue(stream_, {gpu::Command::Kind::kWork,
                                       op,
                                       call_.site,
                                       {std::move(operand)},
                                       [&](const gpu::Event& /*own*/) {
                                         work(piece.allocation->Reach(address, bytes));
                                       }}),
                op, {});
}

std::string Buffers::Read(const std::vector<Span>& spans) {
  const std::scoped_lock lock(TheBuffers().mutex);
  std::string bytes;
  for (const Span& span : spans) {
    if (span.count > 0)
      Use(Add(span, false), span.bytes(),
          [&](const char* data) { bytes.append(data, span.bytes()); });
  }
  return bytes;
}

void Buffers::Expect(const std::vector<Span>& spans) {
  const std::scoped_lock lock(TheBuffers().mutex);
  for (const Span& span : spans) {
    if (span.count > 0) Add(span, true);
  }
}

void Buffers::Poison(Piece& piece) {
  constexpr std::size_t kMostPoisoned = std::size_t{64} << 10;
  char* const data = gpu::AsPointer(piece.span.address);
  piece.displaced.assign(data, std::min(piece.span.bytes(), kMostPoisoned));
  // These are NaN in every floating-point type, and an int that nobody writes by chance.
  for (std::size_t at = 0; at < piece.displaced.size(); ++at)
    data[at] = at % 2 == 0 ? '\xfb' : '\xff';
  piece.digest = DigestOf(data, piece.displaced.size());
  if (!HasGpus() || TheGpus().memory().Find(data + piece.span.bytes() - 1) != nullptr) return;
  piece.allocation = TheGpus().Allocate({gpu::Allocation::Kind::kRegistered,
                                         gpu::kPinned,
                                         piece.span.bytes(),
                                         call_.site,
                                         {std::shared_ptr<void>(), data},
                                         true});
}

void Buffers::Hold() {
  if (!ThisRank().spec().check) return;
  AllBuffers& all = TheBuffers();
  const std::scoped_lock lock(all.mutex);
  RegionIndex written;
  for (const Piece& piece : pieces_) {
    if (piece.write) written.Insert(0, RegionOf(piece.span));
  }
  // In place, what has been read is also to be written.
  std::erase_if(pieces_, [&](const Piece& piece) {
    return !piece.write && written.Overlaps(RegionOf(piece.span));
  });
  is_held_ = true;
  all.held[call_.number] = this;
  for (Piece& piece : pieces_) {
    if (piece.is_pageable) all.index.Of(piece.write).Insert(call_.number, RegionOf(piece.span));
    if (piece.is_pageable && piece.write) Poison(piece);
    if (piece.is_pageable && !piece.write)
      piece.digest = DigestOf(gpu::AsPointer(piece.span.address), piece.span.bytes());
    if (piece.write) Use(piece, piece.span.bytes(), [](char* /*data*/) {});
  }
}

bool Buffers::Restore() {
  bool is_intact = true;
  for (const Piece& piece : pieces_) {
    if (!is_held_ || !piece.is_pageable) continue;
    const std::size_t bytes = piece.write ? piece.displaced.size() : piece.span.bytes();
    Use(piece, bytes, [&](char* data) {
      // The race detector has had its say on one that it no longer guards.
      if (DigestOf(data, bytes) != piece.digest) {
        is_intact = is_intact && piece.allocation && piece.allocation->is_left_unguarded;
      } else {
        piece.displaced.copy(data, bytes);
      }
    });
  }
  return is_intact;
}

void Buffers::Release() {
  AllBuffers& all = TheBuffers();
  if (stream_) {
    TheGpus().Synchronize(stream_, Lasting(call_.mpi_name));
    all.idle_streams.push_back(std::exchange(stream_, nullptr));
  }
  if (!std::exchange(is_held_, false)) return;
  all.held.erase(call_.number);
  for (Piece& piece : pieces_) {
    if (!piece.is_pageable) continue;
    all.index.Of(piece.write).Erase(call_.number, RegionOf(piece.span));
    if (piece.allocation) TheGpus().Free(std::exchange(piece.allocation, nullptr));
  }
}

void Buffers::Finish(std::string_view bytes) {
  const std::scoped_lock lock(TheBuffers().mutex);
  if (!Restore()) ThisRank().calls().Report({Misuse::kChangedInFlight, call_});
  for (const Piece& piece : pieces_) {
    if (piece.allocation && piece.allocation->is_freed) {
      ReportGpuMisuse({call_.mpi_name, call_.site,
                       "was given memory that was freed before its wait",
                       "Complete the request first."});
    } else if (const std::string_view own = bytes.substr(0, piece.span.bytes());
               piece.write && !own.empty()) {
      Use(piece, own.size(), [&](char* data) { own.copy(data, own.size()); });
    }
    if (piece.write) bytes.remove_prefix(std::min(bytes.size(), piece.span.bytes()));
  }
  Release();
}

void ReportAliases(const std::vector<Span>& inputs, const std::vector<Span>& outputs) {
  RegionIndex read;
  for (const Span& span : inputs) read.Insert(0, RegionOf(span));
  const auto is_read = [&](const Span& span) { return read.Overlaps(RegionOf(span)); };
  if (!ThisRank().spec().check || std::ranges::none_of(outputs, is_read)) return;
  ReportGpuMisuse({CurrentFunction(), CallerSite(),
                   "was given a send buffer and a receive buffer that overlap",
                   "MPI forbids that. Pass MPI_IN_PLACE, or use MPI_Sendrecv_replace."});
}

}  // namespace ranktest::internal::mpi
