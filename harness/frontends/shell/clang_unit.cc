#include "harness/frontends/shell/clang_unit.h"

#include <span>
#include <stdexcept>

#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

constexpr const char* kFileName = "cell.cc";

std::string Take(CXString string) {
  const char* const characters = clang_getCString(string);
  std::string text = characters == nullptr ? "" : characters;
  clang_disposeString(string);
  return text;
}

// Where the line ends that goes on from `at`, with its continuations.
std::size_t EndOfLine(const std::string& text, std::size_t at) {
  at = text.find('\n', at);
  while (at != std::string::npos && text[at - 1] == '\\') at = text.find('\n', at + 1);
  return at;
}

}  // namespace

ClangUnit::ClangUnit(const std::string& text, const std::vector<std::string>& flags,
                     unsigned options)
    : index_(clang_createIndex(1, 0), clang_disposeIndex),
      unit_(nullptr, clang_disposeTranslationUnit) {
  std::vector<const char*> arguments;
  arguments.reserve(flags.size());
  for (const std::string& flag : flags) arguments.push_back(flag.c_str());
  CXUnsavedFile file{kFileName, text.data(), text.size()};
  unit_.reset(clang_parseTranslationUnit(
      index_.get(), kFileName, arguments.data(), static_cast<int>(arguments.size()), &file, 1,
      options | CXTranslationUnit_KeepGoing | CXTranslationUnit_Incomplete));
  if (!unit_) throw std::runtime_error("libclang cannot read this cell.");
}

CXFile ClangUnit::file() const { return clang_getFile(get(), kFileName); }

std::vector<CXCursor> ClangUnit::TopLevel() const {
  std::vector<CXCursor> cursors = ChildrenOf(clang_getTranslationUnitCursor(get()));
  std::erase_if(cursors, [this](const CXCursor& cursor) {
    // This is a statement. Asking for the extent of one that has an error would crash.
    if (cursor.kind == CXCursor_UnexposedDecl && NameOf(cursor).empty()) return true;
    CXFile own = nullptr;
    clang_getExpansionLocation(clang_getRangeStart(clang_getCursorExtent(cursor)), &own, nullptr,
                               nullptr, nullptr);
    return own == nullptr || clang_File_isEqual(own, file()) == 0;
  });
  return cursors;
}

bool ClangUnit::HasErrors() const {
  bool found = false;
  for (unsigned i = 0; i < clang_getNumDiagnostics(get()); ++i) {
    CXDiagnostic diagnostic = clang_getDiagnostic(get(), i);
    found = found || clang_getDiagnosticSeverity(diagnostic) >= CXDiagnostic_Error;
    clang_disposeDiagnostic(diagnostic);
  }
  return found;
}

std::vector<CXCursor> ChildrenOf(CXCursor parent) {
  std::vector<CXCursor> children;
  clang_visitChildren(
      parent,
      [](CXCursor child, CXCursor /*parent*/, CXClientData all) {
        static_cast<std::vector<CXCursor>*>(all)->push_back(child);
        return CXChildVisit_Continue;
      },
      &children);
  return children;
}

std::string NameOf(CXCursor cursor) { return Take(clang_getCursorSpelling(cursor)); }

std::size_t OffsetOf(CXSourceLocation location) {
  unsigned offset = 0;
  clang_getExpansionLocation(location, nullptr, nullptr, nullptr, &offset);
  return offset;
}

std::vector<Token> Tokenize(const std::string& text) {
  const ClangUnit unit(text, {"-std=c++20"},
                       CXTranslationUnit_SingleFileParse | CXTranslationUnit_SkipFunctionBodies);
  const auto at = [&](std::size_t offset) {
    return clang_getLocationForOffset(unit.get(), unit.file(), static_cast<unsigned>(offset));
  };
  CXToken* found = nullptr;
  unsigned count = 0;
  clang_tokenize(unit.get(), clang_getRange(at(0), at(text.size())), &found, &count);
  std::vector<Token> tokens;
  int depth = 0;
  std::size_t directive_end = 0;
  for (const CXToken& one : std::span(found, count)) {
    if (clang_getTokenKind(one) == CXToken_Comment) continue;
    const CXSourceRange extent = clang_getTokenExtent(unit.get(), one);
    Token& token = tokens.emplace_back(Token{
        Take(clang_getTokenSpelling(unit.get(), one)), OffsetOf(clang_getRangeStart(extent)),
        OffsetOf(clang_getRangeEnd(extent)), depth, clang_getTokenKind(one) == CXToken_Identifier});
    if (token.text == "#" && token.begin >= directive_end)
      directive_end = EndOfLine(text, token.begin);
    token.in_directive = token.begin < directive_end;
    if (token.in_directive || token.text.size() != 1) continue;
    if (Contains("([{", token.text)) ++depth;
    if (Contains(")]}", token.text)) token.depth = --depth;
  }
  clang_disposeTokens(unit.get(), found, count);
  return tokens;
}

}  // namespace ranktest::internal
