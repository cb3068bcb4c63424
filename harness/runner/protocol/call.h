// A communication call, described without any tensor.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ranktest::internal {

enum class CallKind : std::uint8_t {
  kAllreduce,
  kAllreduceCoalesced,
  kAllreduceSparse,
  kBroadcast,
  kReduce,
  kAllgather,
  kAllgatherCoalesced,
  kAllgatherSingle,
  kAllgatherSingleCoalesced,
  kGather,
  kGatherSingle,
  kScatter,
  kReduceScatter,
  kReduceScatterSingle,
  kReduceScatterSingleCoalesced,
  kAlltoall,
  kAlltoallSingle,
  kBarrier,
  kMonitoredBarrier,
  kSend,
  kRecv,
  kRecvAnysource,
  // The rest are served by the supervisor, not by a backend.
  kHarnessBarrier,
  kNewGroup,
  kWatch,
  kCommDestroy,
  // Meetings, in which members come together that do not know each other's ranks.
  kProcessGroupNccl,
  kEagerConnect,
  kCommInit,
  kCommSplit,
  kCommShrink,
  kWindowRegister,
  kLast = kWindowRegister,
};

// The name of the c10d method, or of ranktest's function.
std::string_view CallName(CallKind kind);
bool IsPointToPoint(CallKind kind);
bool IsServedBySupervisor(CallKind kind);
bool IsMeeting(CallKind kind);
bool IsReduceScatter(CallKind kind);
bool IsGather(CallKind kind);
bool IsReduction(CallKind kind);
// Whether it has one set of tensors, which the model calls its inputs.
bool IsInPlace(CallKind kind);

// The last two are followed by the strides.
inline constexpr std::string_view kSparseLayout = "sparse";
inline constexpr std::string_view kChannelsLastLayout = "channels_last";
inline constexpr std::string_view kPermutedLayout = "permuted";  // Dense, as when transposed.
inline constexpr std::string_view kStridedLayout = "strided";    // With gaps or repeats.

struct TensorInfo {
  std::string dtype;
  std::vector<std::int64_t> shape;
  std::string layout;  // Empty if contiguous.
  // Its dimensions of more than one element, from the widest stride to the narrowest. Empty if it
  // is contiguous, or has gaps.
  std::vector<int> order{};

  bool operator==(const TensorInfo&) const = default;
};

bool NcclLacksDtype(std::string_view dtype);

std::int64_t ElementCount(const std::vector<std::int64_t>& shape);

// A rank numbers its groups itself. This one, of all ranks, needs no backend and no announcement.
inline constexpr int kHarnessGroup = 0;
// For a NewGroup() by a rank that is not a member: it is shown in tables and matched with nothing.
inline constexpr int kNoGroup = -1;

// The key of the backend's group of all ranks.
inline constexpr std::string_view kWorldKey = "world";
inline constexpr std::string_view kMpiWorldKey = "MPI_COMM_WORLD";
inline bool IsKeyOfAWorld(std::string_view key) { return key == kWorldKey || key == kMpiWorldKey; }

inline constexpr int kAnyTag = -1;

// When a send or a receive of MPI's ends. The supervisor decides that.
enum class TransferMode : std::uint8_t {
  kSynchronous,  // When it has its partner.
  kMayBuffer,    // The same, or when no rank can go on otherwise.
  kBuffered,     // At once.
  kProbe,        // When there is a message, which it leaves where it is.
  kPoll,         // At once, with the message that a probe would find.
  kLast = kPoll
};

// The message that a receive of MPI's has met.
struct Envelope {
  int member = 0;
  int tag = 0;
  std::uint64_t call = 0;  // The sender's.
  std::uint64_t bytes = 0;
};

// A member's part in a meeting.
struct Attendance {
  std::string key;  // The same for all members, and for no other meeting.
  int size = 0;
  int member = 0;
  std::vector<int> numbers;  // For the other members to hear.
};

struct Call {
  std::uint64_t number = 0;  // From 1, over all groups of the rank.
  int group = kHarnessGroup;
  CallKind kind = CallKind::kBarrier;
  std::vector<TensorInfo> inputs;  // Also the tensors of a call that works in place, and of recv.
  std::vector<TensorInfo> outputs;
  std::string reduce_op;
  std::string factor_dtype;  // Of a PREMUL_SUM whose factor is a tensor.
  int peer = -1;             // The root, destination or source, as a rank of the group.
  int tag = 0;
  std::vector<std::int64_t> input_splits;
  std::vector<std::int64_t> output_splits;
  std::vector<int> members;  // Of NewGroup().
  // Of a meeting. A call that connects its group has one too, and waits for it before it is queued.
  Attendance attendance;
  bool misplaced = false;  // Its input and output overlap, and not as NCCL needs in place.
  bool async = true;
  int batch = 0;  // From 1 in each group, between startCoalescing() and endCoalescing().
  // Only through NCCL's C interface. From 1 on each rank: the ncclGroupEnd() that made the call,
  // which outside a group call is the call itself.
  int group_call = 0;
  int gpu = 0;  // Likewise.
  // It goes into a queue of an emulated GPU, and meets its partners only once it has started.
  bool is_queued = false;
  // A queued send or recv that only another such meets. libtorch gives each pair a communicator.
  bool of_pair = false;
  int torch_version = 0;  // Such as 214. NCCL's rules are in part libtorch's.
  int thread = 0;
  int site = 0;  // Which SiteSeen of the rank made the call.
  std::uint64_t failures_before = 0;
  std::int64_t time_us = 0;
  // The rest is for MPI.
  std::string mpi_name{};
  TransferMode mode = TransferMode::kSynchronous;
  std::uint64_t bytes = 0;  // That a send has, or that a receive has room for.
};

inline bool IsMpi(const Call& call) { return !call.mpi_name.empty(); }
inline bool IsMpiTransfer(const Call& call) { return IsMpi(call) && IsPointToPoint(call.kind); }

// As the program has called it.
std::string_view CallName(const Call& call);

inline bool IsAnsweredBySupervisor(const Call& call) {
  return IsServedBySupervisor(call.kind) || call.attendance.size > 0 || IsMpiTransfer(call);
}

// From 2.16 on, libtorch's backend for NCCL is a rewrite, c10d::nccl2.
constexpr bool HasNccl2(int torch_version) { return torch_version >= 216; }

}  // namespace ranktest::internal
