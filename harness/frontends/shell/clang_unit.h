// One text as libclang has read it.
#pragma once

#include <clang-c/Index.h>

#include <memory>
#include <string>
#include <vector>

namespace ranktest::internal {

struct Token {
  std::string text;
  std::size_t begin = 0;
  std::size_t end = 0;
  int depth = 0;  // Of brackets. A bracket itself counts as outside.
  bool is_name = false;
  bool in_directive = false;
};

// Without comments.
std::vector<Token> Tokenize(const std::string& text);

class ClangUnit {
 public:
  // Throws std::runtime_error if libclang gives up.
  ClangUnit(const std::string& text, const std::vector<std::string>& flags, unsigned options);

  // The declarations of the text itself, and not of what it includes or instantiates.
  std::vector<CXCursor> TopLevel() const;
  bool HasErrors() const;
  CXTranslationUnit get() const { return unit_.get(); }
  CXFile file() const;

 private:
  std::unique_ptr<void, void (*)(CXIndex)> index_;
  std::unique_ptr<CXTranslationUnitImpl, void (*)(CXTranslationUnit)> unit_;
};

std::vector<CXCursor> ChildrenOf(CXCursor parent);
std::string NameOf(CXCursor cursor);
// Within a macro, it is where that is used.
std::size_t OffsetOf(CXSourceLocation location);

}  // namespace ranktest::internal
