// The steps from a fat binary to what a launch has used, each by itself.

#include <random>
#include <set>

#include "harness/emulator/kernels/body.h"
#include "tests/emulator/kernels/support.h"

namespace ranktest::internal::ptx {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

template <typename... Numbers>
std::string Packed(Numbers... numbers) {
  return (std::string(reinterpret_cast<const char*>(&numbers), sizeof numbers) + ...);
}

std::string Entry(U16 kind, U32 target, const std::string& stored, U64 flags = 0,
                  U64 unpacked = 0) {
  return Packed(kind, U16{1}, U32{64}, stored.size(), static_cast<U32>(stored.size()), U64{0},
                target, U64{0}, flags, U64{0}, unpacked) +
         stored;
}

std::string FatBinary(const std::string& entries) {
  return Packed(U32{0xba55ed50}, U16{1}, U16{16}, entries.size()) + entries;
}

// "aaaaaaaa" as one repeated byte, and "ptx" as a block of literals.
const std::string kInZstd("\x28\xb5\x2f\xfd\x20\x08\x43\x00\x00\x61", 10);
const std::string kInLz4 = {0x30, 'p', 't', 'x'};

TEST(FatBinary, GivesThePtxThatADriverWouldTake) {
  const std::string machine_code = Entry(2, 80, "elf");
  EXPECT_EQ(UnpackPtx(FatBinary(machine_code)), "");
  EXPECT_EQ(UnpackPtx(FatBinary(Entry(1, 90, "90") + Entry(1, 70, "70") + machine_code +
                                Entry(1, 75, "75"))),
            "75");
  EXPECT_EQ(UnpackPtx(FatBinary(Entry(1, 120, "120") + Entry(1, 90, "90") + Entry(1, 100, "100"))),
            "90");
  EXPECT_EQ(UnpackPtx(FatBinary(Entry(1, 80, kInZstd, 0x8000, 8))), "aaaaaaaa");
  EXPECT_EQ(UnpackPtx(FatBinary(Entry(1, 80, kInLz4, 0x2000, 3))), "ptx");
  EXPECT_THAT([] { UnpackPtx(FatBinary(Entry(1, 80, kInZstd, 0x8000, U64{1} << 40))); },
              ThrowsMessage<Damaged>(HasSubstr("1 GiB")));
}

const char* const kProgram = R"(.version 8.0
.target sm_80, debug
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .align 1 .b8 format[4] = {37, 100, 32};  // "%d "
.global .align 8 .u64 pointers[2] = {generic(format)+0, twice};
.func (.param .b32 r) twice(.param .b32 x) { .reg .b32 %r<2>; ld.param.u32 %r1, [x]; shl.b32 %r1, %r1, 1;
  st.param.b32 [r+0], %r1; ret; }
.visible .entry k(.param .u64 memory) .maxntid 64, 1, 1 {
  .local .align 8 .b8 depot[8]; .reg .b32 %r<3>; .reg .b64 %rd<4>; .reg .pred %p<2>;
  .loc 1 7 2
  mov.u32 %r1, %tid.x; /* } */
  targets: .branchtargets first, second;
  brx.idx %r1, targets;
first: add.s32 %r1, %r1, 20;
second: ld.global.v2.u64 {%rd1, %rd2}, [pointers];
  { .param .b32 in; .param .b32 out; st.param.b32 [in], %r1; shape: .callprototype (.param .b32 _) _ (.param .b32 _);
    call (out), %rd2, (in), shape; ld.param.b32 %r2, [out]; }
  st.local.u32 [depot], %r2; mov.u64 %rd3, depot; cvta.local.u64 %rd3, %rd3;
  { .param .b64 a; .param .b64 b; .param .b32 r; st.param.b64 [a], %rd1; st.param.b64 [b], %rd3; call.uni (r), vprintf, (a, b); }
  setp.gt.u32 %p1, %r1, 20;
  .loc 1 9 2
  @%p1 wgmma.fence.sync.aligned;
  ret;
}
.file 1 "/some/where/k.cu"
)";

TEST(Ptx, IsParsedDecodedAndRun) {
  const Module module({kProgram});
  EXPECT_EQ(module.target(), 80);
  const Function& entry = *std::get<const Function*>(module.Find("k"));
  EXPECT_EQ(entry.most_threads, 64);
  EXPECT_EQ(ParseBody(entry).statements.front().Name(), "mov.u32");
  const Kernel kernel = Decode(module, entry);
  EXPECT_THAT(kernel.not_emulated, ElementsAre("wgmma.fence.sync.aligned"));
  EXPECT_THAT(kernel.lines, ElementsAre("", "k.cu:7", "k.cu:9"));
  BareDevice device;
  device.Run(kProgram, 0, 2);
  EXPECT_EQ(device.printed, "40 2 ");
}

TEST(Ptx, WhatIsNotKnownFailsByItsName) {
  for (const std::string statement : {"wgmma.fence.sync.aligned", "add.strangely.u32 %t, %t, 1",
                                      "tex.1d.v4.f32.s32 {%t}, [x, {%t}]"}) {
    try {
      BareDevice().Run(KernelWith(statement + ";", 0), 0, 1);
      ADD_FAILURE() << statement;
    } catch (const Fault& fault) {
      EXPECT_THAT(fault.did, HasSubstr("reached " + statement.substr(0, statement.find(' ')) +
                                       ", which is not emulated"));
    }
  }
}

TEST(Ptx, ThatIsHugeIsRefused) {
  for (const std::string& statements :
       {std::string(".reg .b32 %r<99999999999>;"), std::string(".shared .b8 s[999999999];"),
        std::string(999, '{') + std::string(999, '}')})
    EXPECT_THROW(BareDevice().Run(KernelWith(statements, 0), 0, 1), Damaged) << statements;
}

// Parts are dropped, repeated, or replaced by others of the same text or by any byte.
std::string Mutated(std::string text, std::mt19937_64& random) {
  for (U64 changes = 1 + random() % 3; changes > 0 && !text.empty(); --changes) {
    const std::string other = random() % 4 == 0
                                  ? std::string(1, static_cast<char>(random()))
                                  : text.substr(random() % text.size(), random() % 12);
    text.replace(random() % text.size(), random() % 3 == 0 ? other.size() : random() % 6, other);
  }
  return text;
}

// RANKTEST_FUZZ_ROUNDS makes it go on for longer.
TEST(Ptx, ThatIsDamagedIsRefusedOrDecoded) {
  const char* const asked = std::getenv("RANKTEST_FUZZ_ROUNDS");
  const std::string binary =
      FatBinary(Entry(1, 75, kInLz4, 0x2000, 3) + Entry(1, 80, kInZstd, 0x8000, 8));
  std::set<bool> outcomes;
  for (U64 seed = 0; seed < (asked != nullptr ? std::stoull(asked) : 2000); ++seed) {
    std::mt19937_64 random(seed);
    try {
      if (seed % 4 == 0) UnpackPtx(Mutated(binary, random));
      const Module module({Mutated(kProgram, random)});
      for (const Variable& variable : module.variables()) {
        if (variable.bytes < 4096)
          module.Initialize(variable, std::vector<char>(variable.bytes + 1).data(),
                            [](const Variable&) { return 0; });
      }
      for (const Function& function : module.functions()) Decode(module, function);
      outcomes.insert(true);
    } catch (const Damaged&) {
      outcomes.insert(false);
    }
  }
  EXPECT_EQ(outcomes.size(), 2);
}

TEST(Marks, AreThoseOfAPlainSet) {
  constexpr U64 kBytes = 600'000;
  BareDevice device;
  const auto allocation = device.Find(device.Allocate(kBytes));
  Marks marks(*allocation);
  for (U64 seed = 0; seed < 20; ++seed) {
    std::mt19937_64 random(seed);
    std::set<U64> wanted;
    for (U64 i = 0, offset = 0; i < seed * seed + 1; ++i) {
      const U64 bytes = 1 + random() % (seed % 2 == 0 ? 8 : 300);
      offset = (random() % 3 == 0 ? random() : offset - random() % 3) % (kBytes - bytes);
      marks.Add(offset, bytes);
      for (const U64 end = offset + bytes; offset < end; ++offset)
        wanted.insert(allocation->begin + offset);
    }
    ByteRuns runs;
    for (const U64 byte : wanted) {
      if (runs.empty() || runs.back().second != byte) runs.emplace_back(byte, byte);
      ++runs.back().second;
    }
    EXPECT_EQ(marks.Take(), runs) << seed;
  }
}

// Two groups of threads each make one access to shared memory, with or without something between.
TEST(SharedMemory, RacesAreThoseOfAPairwiseModel) {
  struct Step {
    U64 first_thread, threads, bytes, stride, offset;
    bool writes;
  };
  std::set<bool> outcomes;
  for (U64 seed = 0; seed < 600; ++seed) {
    std::mt19937_64 random(seed);
    std::string text =
        ".shared .align 8 .b8 s[4096];\n.reg .b32 at, v; .reg .b64 w; .reg .pred p;\n";
    std::array<Step, 2> steps{};
    const U64 between = random() % 4;
    for (U64 i = 0; Step& step : steps) {
      const U64 bytes = U64{1} << random() % 4;
      step = {random() % 3 * 24,
              1 + random() % 40,
              bytes,
              bytes * (1 + random() % 2),
              bytes * (random() % 2 * random() % 40),
              random() % 3 > 0};
      const std::string type = ".shared.b" + std::to_string(8 * bytes);
      // The two store different bytes.
      text += "sub.u32 v, %t, " + std::to_string(step.first_thread) + "; setp.lt.u32 p, v, " +
              std::to_string(step.threads) + ";\nmad.lo.u32 at, v, " + std::to_string(step.stride) +
              ", s+" + std::to_string(step.offset) + "; mov.b64 w, " + std::to_string(i) +
              "; mul.lo.u64 w, w, 0x0101010101010101;\n@p " +
              (step.writes ? "st" + type + " [at], w;\n" : "ld" + type + " w, [at];\n");
      if (i++ == 0) text += std::array{"bar.sync 0;\n", "bar.warp.sync -1;\n", "", ""}.at(between);
    }
    bool races = false;
    const auto& [one, two] = steps;
    for (U64 a = 0; a < one.threads; ++a) {
      for (U64 b = 0; b < two.threads; ++b) {
        const auto [t, u] = std::pair(one.first_thread + a, two.first_thread + b);
        const auto [x, y] = std::pair(one.offset + a * one.stride, two.offset + b * two.stride);
        const bool is_ordered = t == u || between == 0 || (between == 1 && t / 32 == u / 32);
        races = races || (!is_ordered && (one.writes || two.writes) && x < y + two.bytes &&
                          y < x + one.bytes);
      }
    }
    BareDevice device;
    device.Run(KernelWith(text, 0), 0, 96, 2);
    EXPECT_EQ(!device.race.empty(), races) << text << device.race;
    outcomes.insert(races);
  }
  EXPECT_EQ(outcomes.size(), 2);
}

TEST(SharedMemory, ABulkCopyReadsItUntilItsWait) {
  const auto race_in = [](const std::string& statements) {
    BareDevice device;
    device.Run(KernelWith(".shared .align 16 .b8 s[16]; .reg .b32 v; st.shared.b32 [s], 1;\n"
                          "cp.async.bulk.global.shared::cta.bulk_group [%p], [s], 16;\n"
                          "cp.async.bulk.commit_group;\n" +
                              statements,
                          0),
               device.Allocate(16), 1);
    return !device.race.empty();
  };
  EXPECT_TRUE(race_in("st.shared.b32 [s], 2;"));
  EXPECT_TRUE(race_in("cp.async.bulk.wait_group.read 1; st.shared.b32 [s], 2;"));
  EXPECT_FALSE(race_in("cp.async.bulk.wait_group.read 0; st.shared.b32 [s], 2;"));
  EXPECT_FALSE(race_in("ld.shared.b32 v, [s];"));
}

// In each step, the first lanes of one warp use neighbouring bytes. Some steps end with a barrier.
TEST(GlobalMemory, RacesWithinALaunchAreThoseOfAPairwiseModel) {
  struct Step {
    U64 block, warp, round, begin, end, kind;
  };
  const std::array<std::string, 3> kinds{"ld.global.b32 v, [at];", "st.global.b32 [at], v;",
                                         "red.global.add.u32 [at], 4096;"};
  std::set<bool> outcomes;
  for (U64 seed = 0; seed < 600; ++seed) {
    std::mt19937_64 random(seed);
    std::string text = ".reg .b32 who, v; .reg .b64 at; .reg .pred p;\n";
    std::vector<Step> steps;
    bool races = false;
    for (U64 round = 0, count = 2 + random() % 5; steps.size() < count;) {
      const U64 begin = random() % 100;
      const Step step{random() % 4 / 3,          random() % 3, round, begin,
                      begin + 1 + random() % 32, random() % 3};
      // Each step stores a value of its own.
      text += "mad.lo.u32 who, %ctaid.x, 96, %t; sub.u32 who, who, " +
              std::to_string(96 * step.block + 32 * step.warp) + "; setp.lt.u32 p, who, " +
              std::to_string(step.end - begin) +
              "; mad.wide.u32 at, who, 4, %first; add.u64 at, at, " + std::to_string(4 * begin) +
              "; mov.b32 v, " + std::to_string(steps.size()) + ";\n@p " + kinds.at(step.kind) +
              "\n";
      if (random() % 2 == 0) {
        text += "bar.sync 0;\n";
        ++round;
      }
      for (const Step& other : steps) {
        const bool is_ordered =
            other.block == step.block && (other.warp == step.warp || other.round != step.round);
        races = races || (!is_ordered && other.begin < step.end && step.begin < other.end &&
                          (other.kind != step.kind || step.kind == 1));
      }
      steps.push_back(step);
    }
    BareDevice device;
    device.Run(KernelWith(text, 0), device.Allocate(1024), 96, 2);
    EXPECT_EQ(!device.race.empty(), races) << text << device.race;
    outcomes.insert(races);
  }
  EXPECT_EQ(outcomes.size(), 2);
}

// On three blocks of two warps.
std::string RaceOnGlobalMemory(const std::string& statements) {
  BareDevice device;
  const U64 memory = device.Allocate(16);
  std::memset(device.At<char>(memory), 0, 16);
  device.Run(KernelWith(".reg .b32 v; .reg .pred p;\n" + statements, 0), memory, 64, 3);
  return device.race;
}

const std::string kPlainAdd = "ld.global.b32 v, [%p]; add.u32 v, v, 1; st.global.b32 [%p], v;";
const std::string kOneThread = "setp.ne.u32 p, %t, 0; @p ret;";
const std::string kFirstBlocks = "another block and thread (0,0,0) of block (1,0,0)";

TEST(GlobalMemory, TheSameValueMakesNoRace) {
  EXPECT_EQ(RaceOnGlobalMemory(kPlainAdd),
            "another warp of the block and thread (32,0,0) of block (0,0,0)");
  EXPECT_EQ(RaceOnGlobalMemory(kOneThread + kPlainAdd), kFirstBlocks);
  EXPECT_EQ(RaceOnGlobalMemory("st.global.b32 [%p], 1; ld.global.b32 v, [%p];"), "");
}

TEST(GlobalMemory, ALockOrdersOnlyWithAFenceAndOnlyWhatItHolds) {
  const std::string lock =
      kOneThread + "again: atom.global.cas.b32 v, [%p+4], 0, 1; setp.ne.u32 p, v, 0; @p bra again;";
  const std::string unlock = "st.volatile.global.b32 [%p+4], 0;";
  EXPECT_EQ(RaceOnGlobalMemory(lock + kPlainAdd + "membar.gl;" + unlock), "");
  EXPECT_EQ(RaceOnGlobalMemory(lock + kPlainAdd + unlock), kFirstBlocks);
  EXPECT_EQ(RaceOnGlobalMemory("setp.ne.u32 p, %ctaid.x, 0; @p bra later;" + lock + "membar.gl;" +
                               unlock + "later:" + kOneThread + kPlainAdd),
            kFirstBlocks);
}

TEST(GlobalMemory, APlaceInAQueueOrdersNothing) {
  const std::string take_place =
      kOneThread + "atom.global.add.u32 v, [%p], 1;" +
      ".reg .b64 at; mad.wide.u32 at, v, 4, %p; st.global.b32 [at+4], 1;";
  EXPECT_EQ(RaceOnGlobalMemory(take_place), "");
  EXPECT_EQ(RaceOnGlobalMemory(kOneThread + "atom.global.add.u32 v, [%p+4], 1;" +
                               "setp.gt.u32 p, v, 9; @p ret;" + kPlainAdd),
            kFirstBlocks);
}

}  // namespace
}  // namespace ranktest::internal::ptx
