// MPI's functions for communicators and groups.

#include <algorithm>
#include <tuple>

#include "harness/libraries/mpi/collective.h"
#include "harness/libraries/mpi/errors.h"
#include "harness/runner/rank/context.h"

namespace ranktest::internal::mpi {
namespace {

using Group = std::vector<int>;  // Of ranks in the world.

void Split(const std::shared_ptr<Comm>& parent, int color, int key, void* made) {
  Require(color >= 0 || color == MPI_UNDEFINED, MPI_ERR_ARG, "was given a negative color",
          "To leave a rank out, pass MPI_UNDEFINED.");
  std::vector<std::tuple<int, std::size_t>> members;  // Their keys and old places.
  for (std::size_t place = 0;
       const std::vector<int>& numbers : ShareNumbers(parent, {color, key})) {
    if (numbers.front() == color) members.emplace_back(numbers.back(), place);
    ++place;
  }
  const std::string name = parent->NextKey() + "." + std::to_string(color);
  if (color == MPI_UNDEFINED) {
    StoreId(MPI_COMM_NULL, made);
    return;
  }
  std::ranges::sort(members);
  Group ranks;
  for (const auto& [own_key, place] : members) ranks.push_back(parent->ranks()[place]);
  const auto comm = std::make_shared<Comm>(name, std::move(ranks));
  comm->returns_errors = parent->returns_errors.load();
  StoreId(HandleTable<Comm>::Get().Add(comm), made);
}

Group GroupOf(Handle handle) {
  const Id id = IdOf(handle);
  const auto group =
      id == MPI_GROUP_EMPTY ? std::make_shared<Group>() : HandleTable<Group>::Get().Find(id);
  Require(group != nullptr, MPI_ERR_GROUP, "was given a group that is null or has been freed");
  return *group;
}

void StoreGroup(const Group& group, void* made) {
  StoreId(group.empty() ? MPI_GROUP_EMPTY
                        : HandleTable<Group>::Get().Add(std::make_shared<Group>(group)),
          made);
}

int PlaceIn(const Group& group, int rank) {
  const auto found = std::ranges::find(group, rank);
  return found == group.end() ? MPI_UNDEFINED : static_cast<int>(found - group.begin());
}

int RankAt(const Group& group, int place) {
  Require(place >= 0 && place < std::ssize(group), MPI_ERR_RANK,
          "was given a rank that is not in its group");
  return group[static_cast<std::size_t>(place)];
}

Group Chosen(const Group& group, int count, const int* places) {
  Group chosen;
  for (int i = 0; i < count; ++i) chosen.push_back(RankAt(group, (&Out(places))[i]));
  Require(RankSet(chosen.begin(), chosen.end()).size() == chosen.size(), MPI_ERR_RANK,
          "was given a rank twice");
  return chosen;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage)
extern "C" {

int MPI_Comm_rank(Handle comm, int* rank) {
  return MpiCall(__func__, [&] { Out(rank) = Comm::Of(comm)->index(); });
}

int MPI_Comm_size(Handle comm, int* size) {
  return MpiCall(__func__, [&] { Out(size) = Comm::Of(comm)->size(); });
}

int MPI_Comm_dup(Handle comm, void* made) {
  return MpiCall(__func__, [&] { Split(Comm::Of(comm), 0, 0, made); });
}

int MPI_Comm_split(Handle comm, int color, int key, void* made) {
  return MpiCall(__func__, [&] { Split(Comm::Of(comm), color, key, made); });
}

int MPI_Comm_split_type(Handle comm, int type, int key, Handle /*info*/, void* made) {
  return MpiCall(__func__, [&] {
    Split(Comm::Of(comm), type == MPI_UNDEFINED ? type : ThisRank().assignment().placement.node,
          key, made);
  });
}

// Members may pass different groups, if those share no rank.
int MPI_Comm_create(Handle comm, Handle group, void* made) {
  return MpiCall(__func__, [&] {
    const std::shared_ptr<Comm> parent = Comm::Of(comm);
    const Group ranks = GroupOf(group);
    const int place = PlaceIn(ranks, ThisRank().assignment().rank);
    Split(parent, place == MPI_UNDEFINED ? place : ranks.front(), place, made);
    Require(place == MPI_UNDEFINED || HandleTable<Comm>::Get().Find(LoadId(made))->ranks() == ranks,
            MPI_ERR_GROUP, "was given a group that not all of its members have passed alike");
  });
}

int MPI_Comm_free(void* comm) {
  return MpiCall(__func__, [&] {
    const Id id = LoadId(comm);
    Require(
        id != MPI_COMM_WORLD && id != MPI_COMM_SELF && HandleTable<Comm>::Get().Take(id) != nullptr,
        MPI_ERR_COMM, "was given a communicator that is null, freed or predefined");
    StoreId(MPI_COMM_NULL, comm);
  });
}

int MPI_Comm_compare(Handle one, Handle other, int* result) {
  return MpiCall(__func__, [&] {
    const std::shared_ptr<Comm> a = Comm::Of(one);
    const std::shared_ptr<Comm> b = Comm::Of(other);
    Out(result) = std::ranges::is_permutation(a->ranks(), b->ranks()) ? MPI_SIMILAR : MPI_UNEQUAL;
    if (a->ranks() == b->ranks()) *result = a == b ? MPI_IDENT : MPI_CONGRUENT;
  });
}

int MPI_Comm_set_errhandler(Handle comm, Handle handler) {
  return MpiCall(__func__, [&] {
    const Id id = IdOf(handler);
    Require(id == MPI_ERRORS_RETURN || id == MPI_ERRORS_ARE_FATAL || id == MPI_ERRORS_ABORT,
            MPI_ERR_ARG, "was given no predefined handler");
    Comm::Of(comm)->returns_errors = id == MPI_ERRORS_RETURN;
    if (IdOf(comm) == MPI_COMM_WORLD) ReturnErrorsOfTheWorld(id == MPI_ERRORS_RETURN);
  });
}

int MPI_Comm_get_attr(Handle comm, int key, int** value, int* flag) {
  static int highest_tag = INT32_MAX;
  return MpiCall(__func__, [&] {
    Comm::Of(comm);
    Out(flag) = key == TheAbi().tag_limit_key ? 1 : 0;
    if (*flag != 0) Out(value) = &highest_tag;
  });
}

int MPI_Comm_group(Handle comm, void* made) {
  return MpiCall(__func__, [&] { StoreGroup(Comm::Of(comm)->ranks(), made); });
}

int MPI_Group_rank(Handle group, int* rank) {
  return MpiCall(__func__,
                 [&] { Out(rank) = PlaceIn(GroupOf(group), ThisRank().assignment().rank); });
}

int MPI_Group_size(Handle group, int* size) {
  return MpiCall(__func__, [&] { Out(size) = static_cast<int>(GroupOf(group).size()); });
}

int MPI_Group_incl(Handle group, int count, const int* places, void* made) {
  return MpiCall(__func__, [&] { StoreGroup(Chosen(GroupOf(group), count, places), made); });
}

int MPI_Group_excl(Handle group, int count, const int* places, void* made) {
  return MpiCall(__func__, [&] {
    Group rest = GroupOf(group);
    for (const int rank : Chosen(rest, count, places)) std::erase(rest, rank);
    StoreGroup(rest, made);
  });
}

int MPI_Group_translate_ranks(Handle from, int count, const int* places, Handle to, int* results) {
  return MpiCall(__func__, [&] {
    const Group source = GroupOf(from);
    const Group target = GroupOf(to);
    for (int i = 0; i < count; ++i) {
      const int place = (&Out(places))[i];
      (&Out(results))[i] =
          place == TheAbi().null_process ? place : PlaceIn(target, RankAt(source, place));
    }
  });
}

int MPI_Group_free(void* group) {
  return MpiCall(__func__, [&] {
    const Id id = LoadId(group);
    GroupOf(HandleOf(id));
    HandleTable<Group>::Get().Take(id);
    StoreId(MPI_GROUP_NULL, group);
  });
}
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace ranktest::internal::mpi
