#include "harness/emulator/kernels/fat_binary.h"

#include <dlfcn.h>

#include <cstdint>
#include <cstring>
#include <optional>

namespace ranktest::internal::ptx {
namespace {

struct BinaryHeader {
  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t bytes;
};

struct EntryHeader {
  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t bytes;
  std::uint32_t packed_bytes;
  std::uint32_t unknown;
  std::uint32_t isa;
  std::uint32_t target;
  std::uint64_t name;
  std::uint64_t flags;
  std::uint64_t also_unknown;
  std::uint64_t unpacked_bytes;
};

constexpr std::uint32_t kMagic = 0xba55ed50;
constexpr std::uint16_t kPtxEntry = 1;
constexpr std::uint64_t kPackedWithLz4 = 0x2000;
constexpr std::uint64_t kPackedWithZstd = 0x8000;
constexpr std::uint64_t kMostPtxBytes = std::uint64_t{1} << 30;

template <typename Header>
Header HeaderOf(std::string_view bytes) {
  Header header{};
  if (bytes.size() < sizeof header) throw Damaged("the fat binary is cut off");
  bytes.copy(reinterpret_cast<char*>(&header), sizeof header);
  if (header.header_bytes < sizeof header || header.header_bytes > bytes.size() ||
      header.bytes > bytes.size() - header.header_bytes)
    throw Damaged("the fat binary is cut off");
  return header;
}

// Loaded only now, so that a program without kernels neither needs nor pays for the library.
template <typename Function>
Function* FunctionOf(const char* library, const char* name) {
  void* const handle = dlopen(library, RTLD_NOW);
  if (handle == nullptr)
    throw Damaged(std::string("unpacking it needs ") + library + ", which is not installed");
  return reinterpret_cast<Function*>(dlsym(handle, name));
}

std::string Unpack(const EntryHeader& entry, std::string_view stored) {
  if ((entry.flags & (kPackedWithLz4 | kPackedWithZstd)) == 0) return std::string(stored);
  if (entry.unpacked_bytes > kMostPtxBytes || stored.size() > kMostPtxBytes)
    throw Damaged("it has more than 1 GiB");
  if (entry.packed_bytes > stored.size()) throw Damaged("the fat binary is cut off");
  std::string text(entry.unpacked_bytes, '\0');
  std::size_t unpacked = 0;
  stored = stored.substr(0, entry.packed_bytes);
  if ((entry.flags & kPackedWithZstd) != 0) {
    static auto* const zstd = FunctionOf<std::size_t(void*, std::size_t, const void*, std::size_t)>(
        "libzstd.so.1", "ZSTD_decompress");
    unpacked = zstd(text.data(), text.size(), stored.data(), stored.size());
  } else {
    static auto* const lz4 =
        FunctionOf<int(const char*, char*, int, int)>("liblz4.so.1", "LZ4_decompress_safe");
    unpacked =
        static_cast<std::size_t>(lz4(stored.data(), text.data(), static_cast<int>(stored.size()),
                                     static_cast<int>(text.size())));
  }
  if (unpacked != text.size()) throw Damaged("its packed form is damaged");
  return text;
}

bool IsBetter(std::uint32_t target, std::uint32_t other) {
  return target <= kOwnTarget ? other > kOwnTarget || target > other : target < other;
}

}  // namespace

std::string UnpackPtx(std::string_view binary) {
  const auto header = HeaderOf<BinaryHeader>(binary);
  if (header.magic != kMagic) throw Damaged("it is not in a fat binary");
  std::optional<EntryHeader> best;
  std::string_view stored;
  for (std::string_view rest = binary.substr(header.header_bytes, header.bytes); !rest.empty();) {
    const auto entry = HeaderOf<EntryHeader>(rest);
    if (entry.kind == kPtxEntry && (!best || IsBetter(entry.target, best->target))) {
      best = entry;
      stored = rest.substr(entry.header_bytes, entry.bytes);
    }
    rest.remove_prefix(entry.header_bytes + entry.bytes);
  }
  std::string text = best ? Unpack(*best, stored) : "";
  text.resize(std::strlen(text.c_str()));
  return text;
}

std::vector<std::string_view> BinariesOf(const void* wrapper) {
  struct Wrapper {
    std::uint32_t magic;
    std::uint32_t version;
    const BinaryHeader* binary;
    const BinaryHeader* const* linked;  // In version 2. The last is null.
  };
  const auto& own = *static_cast<const Wrapper*>(wrapper);
  std::vector<std::string_view> binaries;
  const auto add = [&](const BinaryHeader* header) {
    binaries.emplace_back(reinterpret_cast<const char*>(header),
                          header->header_bytes + header->bytes);
  };
  if (own.version != 2) add(own.binary);
  for (std::size_t i = 0; own.version == 2 && own.linked[i] != nullptr; ++i) add(own.linked[i]);
  return binaries;
}

}  // namespace ranktest::internal::ptx
