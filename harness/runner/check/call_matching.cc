#include "harness/runner/check/call_matching.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

namespace ranktest::internal {
namespace {

using Tensors = std::vector<TensorInfo>;

// The tensors that must look alike on all ranks. In the rest, each pair has a size of its own.
const Tensors& CommonTensors(const Call& call) {
  static const Tensors none;
  switch (call.kind) {
    case CallKind::kAllgather:
      return call.outputs;
    case CallKind::kGather:
    case CallKind::kScatter:
    case CallKind::kAlltoall:
    case CallKind::kAlltoallSingle:
      return none;
    default:
      return call.inputs;
  }
}

template <typename Show>
std::string ShowTensors(const Call& call, Show show) {
  constexpr std::size_t kMostShown = 8;
  std::vector<std::string> parts;
  for (const TensorInfo& tensor : CommonTensors(call)) parts.push_back(show(tensor));
  if (std::ranges::adjacent_find(parts, std::not_equal_to()) == parts.end()) parts.resize(1);
  if (parts.size() > kMostShown) {
    parts.resize(kMostShown);
    parts.back() = "...";
  }
  return Join(parts, " ");
}

template <auto Member>
bool SameInTensors(const Call& a, const Call& b) {
  return std::ranges::equal(CommonTensors(a), CommonTensors(b), {}, Member, Member);
}

std::string ShowLayout(const TensorInfo& tensor) {
  return tensor.layout.empty() ? "contiguous" : tensor.layout;
}

struct Aspect {
  std::string_view name;
  bool (*same)(const Call&, const Call&);
  std::string (*show)(const Call&);
};

constexpr auto kAspects = std::to_array<Aspect>({
    {"kind of call",
     [](const Call& a, const Call& b) { return a.kind == b.kind && a.mpi_name == b.mpi_name; },
     [](const Call& c) { return std::string(CallName(c)); }},
    {"root", [](const Call& a, const Call& b) { return a.peer == b.peer; },
     [](const Call& c) { return "root " + std::to_string(c.peer); }},
    {"reduce op", [](const Call& a, const Call& b) { return a.reduce_op == b.reduce_op; },
     [](const Call& c) { return c.reduce_op; }},
    {"number of tensors",
     [](const Call& a, const Call& b) {
       return CommonTensors(a).size() == CommonTensors(b).size();
     },
     [](const Call& c) { return Count(CommonTensors(c).size(), "tensor"); }},
    {"dtype", SameInTensors<&TensorInfo::dtype>,
     [](const Call& c) { return ShowTensors(c, [](const TensorInfo& t) { return t.dtype; }); }},
    {"shape", SameInTensors<&TensorInfo::shape>,
     [](const Call& c) {
       return ShowTensors(
           c, [](const TensorInfo& t) { return "[" + JoinNumbers(t.shape, ",") + "]"; });
     }},
    // Calls that work in place combine memory as it lies; the others copy element by element.
    {"memory layout",
     [](const Call& a, const Call& b) {
       return !IsInPlace(a.kind) || a.kind == CallKind::kAllreduceCoalesced ||
              std::ranges::equal(a.inputs, b.inputs, [](const TensorInfo& x, const TensorInfo& y) {
                // A tensor with gaps is its own rank's misuse.
                return x.layout == y.layout || x.layout.starts_with(kStridedLayout) ||
                       y.layout.starts_with(kStridedLayout);
              });
     },
     [](const Call& c) { return ShowTensors(c, ShowLayout); }},
});

struct Faction {
  const Call* call;
  RankSet ranks;
  std::size_t members = 0;
};

std::vector<Faction> Factions(const std::vector<Party>& parties,
                              bool (*same)(const Call&, const Call&)) {
  std::vector<Faction> factions;
  for (const Party& party : parties) {
    if (party.call == nullptr) continue;
    auto faction = std::ranges::find_if(
        factions, [&](const Faction& f) { return same(*f.call, *party.call); });
    if (faction == factions.end()) faction = factions.insert(faction, {party.call, {}});
    faction->ranks.insert(party.rank);
    ++faction->members;
  }
  return factions;
}

RankSet OutsideMajority(const std::vector<Faction>& factions) {
  std::size_t present = 0;
  for (const Faction& faction : factions) present += faction.members;
  RankSet odd;
  for (const Faction& faction : factions) {
    if (2 * faction.members <= present) odd.insert(faction.ranks.begin(), faction.ranks.end());
  }
  return odd;
}

std::optional<Disagreement> CompareSignatures(const std::vector<Party>& parties) {
  const std::vector<Faction> factions = Factions(parties, SameSignature);
  if (factions.size() < 2) return std::nullopt;
  const Aspect& aspect = *std::ranges::find_if(kAspects, [&](const Aspect& a) {
    return std::ranges::any_of(
        factions, [&](const Faction& f) { return !a.same(*factions.front().call, *f.call); });
  });
  constexpr std::size_t kMostShown = 4;
  std::vector<std::string> sides;
  for (const Faction& faction : Factions(parties, aspect.same)) {
    sides.push_back(aspect.show(*faction.call) + " on " +
                    NameRanks(faction.ranks, parties.front().noun));
  }
  if (sides.size() > kMostShown) {
    sides[kMostShown - 1] = "and " + Count(sides.size() - kMostShown + 1, "other");
    sides.resize(kMostShown);
  }
  const std::string subject =
      &aspect == kAspects.data() ? "" : " of " + std::string(CallName(*factions.front().call));
  return Disagreement{OutsideMajority(factions), "the " + std::string(parties.front().noun) +
                                                     "s differ in the " + std::string(aspect.name) +
                                                     subject + ": " + Join(sides, "; ") + "."};
}

// What one rank passes to another, as one of the two sees it.
struct Load {
  std::string_view dtype;
  std::int64_t elements = 0;

  bool operator==(const Load&) const = default;
  std::string Show() const {
    return std::to_string(elements) + " " + std::string(dtype) +
           (elements == 1 ? " element" : " elements");
  }
};

std::optional<Load> LoadAt(const Tensors& tensors, std::size_t index) {
  if (index >= tensors.size()) return std::nullopt;
  return Load{tensors[index].dtype, ElementCount(tensors[index].shape)};
}

std::optional<Load> SplitAt(const Tensors& tensors, const std::vector<std::int64_t>& splits,
                            std::size_t index, std::size_t size) {
  auto load = LoadAt(tensors, 0);
  if (!load || tensors[0].shape.empty()) return std::nullopt;
  if (splits.empty()) {
    load->elements /= static_cast<std::int64_t>(size);
  } else if (index < splits.size()) {
    const std::vector<std::int64_t>& shape = tensors[0].shape;
    load->elements = splits[index] * ElementCount({shape.begin() + 1, shape.end()});
  }
  return load;
}

std::optional<Load> Sent(const Call& call, std::size_t to, std::size_t size) {
  if (call.kind == CallKind::kAlltoallSingle)
    return SplitAt(call.inputs, call.input_splits, to, size);
  return LoadAt(call.inputs, call.kind == CallKind::kGather ? 0 : to);
}

std::optional<Load> Expected(const Call& call, std::size_t from, std::size_t size) {
  if (call.kind == CallKind::kAlltoallSingle)
    return SplitAt(call.outputs, call.output_splits, from, size);
  return LoadAt(call.outputs, call.kind == CallKind::kScatter ? 0 : from);
}

std::string DescribeMisfit(const Party& from, const Load& sent, const Party& to,
                           const Load& expected) {
  return from.Name() + " sends " + sent.Show() + " to " + to.Name() + ", which expects " +
         expected.Show() + ".";
}

// The ends of the pairs that do not fit, less those that fit with most of the others.
RankSet BlameMisfits(const std::set<std::pair<int, int>>& pairs, int root, std::size_t size) {
  std::map<int, std::size_t> counts;
  for (const auto& [a, b] : pairs) {
    ++counts[a];
    ++counts[b];
  }
  RankSet odd;
  for (const auto& [rank, count] : counts) {
    if (pairs.size() > 1 && count == pairs.size() && (rank != root || count + 1 == size))
      return {rank};
    odd.insert(rank);
  }
  if (2 * pairs.size() < size) odd.erase(root);
  return odd;
}

std::optional<Disagreement> CompareLoads(const std::vector<Party>& parties, const Call& any) {
  const bool gather = any.kind == CallKind::kGather;
  const bool scatter = any.kind == CallKind::kScatter;
  if (!gather && !scatter && any.kind != CallKind::kAlltoall &&
      any.kind != CallKind::kAlltoallSingle) {
    return std::nullopt;
  }
  const std::size_t size = parties.size();
  const auto root = static_cast<std::size_t>(any.peer);
  std::set<std::pair<int, int>> misfits;
  std::string text;
  const auto compare = [&](std::size_t from, std::size_t to) {
    if (from == to || from >= size || to >= size) return;
    const Party& sender = parties[from];
    const Party& receiver = parties[to];
    if (sender.call == nullptr || receiver.call == nullptr) return;
    const auto sent = Sent(*sender.call, to, size);
    const auto expected = Expected(*receiver.call, from, size);
    if (!sent || !expected || *sent == *expected) return;
    if (misfits.empty()) text = DescribeMisfit(sender, *sent, receiver, *expected);
    misfits.insert(std::minmax(sender.rank, receiver.rank));
  };
  for (std::size_t i = 0; i < size; ++i) {
    if (gather) {
      compare(i, root);
    } else if (scatter) {
      compare(root, i);
    } else {
      for (std::size_t j = 0; j < size; ++j) compare(i, j);
    }
  }
  if (misfits.empty()) return std::nullopt;
  return Disagreement{BlameMisfits(misfits, root < size ? parties[root].rank : -1, size),
                      "in " + std::string(CallName(any)) + ", " + text};
}

}  // namespace

bool SameSignature(const Call& a, const Call& b) {
  return std::ranges::all_of(kAspects, [&](const Aspect& aspect) { return aspect.same(a, b); });
}

std::optional<Disagreement> CompareCollective(const std::vector<Party>& parties) {
  const auto first =
      std::ranges::find_if(parties, [](const Party& p) { return p.call != nullptr; });
  if (first == parties.end()) return std::nullopt;
  if (auto disagreement = CompareSignatures(parties)) return disagreement;
  return CompareLoads(parties, *first->call);
}

std::optional<Disagreement> CompareMessage(const Party& sender, const Party& receiver) {
  const auto sent = LoadAt(sender.call->inputs, 0);
  const auto room = LoadAt(receiver.call->inputs, 0);
  if (!sent || !room || sent->elements == 0) return std::nullopt;
  const RankSet both{sender.rank, receiver.rank};
  const std::string sends = sender.Name() + " sends " + sent->Show() + " to " + receiver.Name();
  if (sent->dtype != room->dtype && room->elements > 0) {
    return Disagreement{both, sends + ", which receives them as " + std::string(room->dtype) +
                                  ".\nMPI converts nothing. Give both calls the same type."};
  }
  if (sent->elements <= room->elements) return std::nullopt;
  return Disagreement{both, sends + ", which has room for " + std::to_string(room->elements) +
                                ", so the message is truncated.\nThe count of a receive must be at "
                                "least that of its send."};
}

std::optional<Disagreement> CompareTransfer(const Party& sender, const Party& receiver) {
  const auto sent = LoadAt(sender.call->inputs, 0);
  const auto expected = LoadAt(receiver.call->inputs, 0);
  if (!sent || !expected) return std::nullopt;
  const RankSet both{sender.rank, receiver.rank};
  if (*sent != *expected)
    return Disagreement{both, DescribeMisfit(sender, *sent, receiver, *expected)};
  const TensorInfo& from = sender.call->inputs[0];
  const TensorInfo& to = receiver.call->inputs[0];
  // With another shape it is a plain buffer. One with gaps is refused on its own rank.
  if (from.shape != to.shape || from.order == to.order || from.layout.starts_with(kStridedLayout) ||
      to.layout.starts_with(kStridedLayout))
    return std::nullopt;
  return Disagreement{
      both,
      sender.Name() + " sends a " + ShowLayout(from) + " tensor, and " + receiver.Name() +
          " receives it into a " + ShowLayout(to) +
          " one of the same shape.\nMemory travels as it lies, so the elements arrive in the wrong "
          "places. Use contiguous() on both sides."};
}

}  // namespace ranktest::internal
