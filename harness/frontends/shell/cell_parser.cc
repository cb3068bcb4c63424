#include "harness/frontends/shell/cell_parser.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "harness/frontends/shell/clang_unit.h"
#include "harness/support/base/text.h"

namespace ranktest::internal {
namespace {

using Kind = CellPart::Kind;

struct Span {
  std::size_t begin = 0;
  std::size_t end = 0;
  Kind kind = Kind::kStatements;
  std::vector<std::string> names{};
  std::string prefix{};  // A specifier that it needs in its new place.
  CXCursorKind what = CXCursor_UnexposedDecl;
  std::set<std::string> inner_names{};  // Of its parameters, local variables and fields.
};

bool IsConstant(CXCursor variable) {
  if (clang_isConstQualifiedType(clang_getCursorType(variable)) == 0) return false;
  CXEvalResult value = clang_Cursor_Evaluate(variable);
  if (value == nullptr) return false;
  const bool is_whole = clang_EvalResult_getKind(value) == CXEval_Int;
  clang_EvalResult_dispose(value);
  return is_whole;
}

void AddInnerNames(CXCursor parent, std::set<std::string>& names) {
  for (const CXCursor& child : ChildrenOf(parent)) {
    if (child.kind == CXCursor_ParmDecl || child.kind == CXCursor_VarDecl ||
        child.kind == CXCursor_FieldDecl)
      names.insert(NameOf(child));
    AddInnerNames(child, names);
  }
}

class Splitter {
 public:
  Splitter(std::string cell, std::string name)
      : cell_(std::move(cell)), name_(std::move(name)), tokens_(Tokenize(cell_)) {}

  // `start` is where the cell stands in the text that was parsed.
  void Add(CXCursor cursor, std::size_t start) {
    const CXSourceRange extent = clang_getCursorExtent(cursor);
    if (OffsetOf(clang_getRangeStart(extent)) < start) return;
    Span span{OffsetOf(clang_getRangeStart(extent)) - start,
              OffsetOf(clang_getRangeEnd(extent)) - start,
              Kind::kDefinition,
              {NameOf(cursor)},
              "",
              cursor.kind};
    const bool is_binding = cursor.kind == CXCursor_UnexposedDecl && span.names[0].starts_with('[');
    if (span.begin >= cell_.size()) return;
    if (is_binding)
      span.names =
          Split(ReplaceAll(span.names[0].substr(1, span.names[0].size() - 2), " ", ""), ',');
    if (cursor.kind == CXCursor_VarDecl &&
        IsLastConversion(span, OffsetOf(clang_getCursorLocation(cursor)) - start)) {
      span = {span.begin, cell_.size(), Kind::kStatements, {}, "(void)0,"};
    } else if (cursor.kind == CXCursor_VarDecl || is_binding) {
      // A declaration with an error may seem to end early.
      span.end = SemicolonFrom(span.end);
      if (!IsConstant(cursor) && !Has(span, "constexpr") && !Has(span, "extern"))
        span.kind = Kind::kVariables;
      if (span.kind == Kind::kVariables && !Has(span, "static")) span.prefix = "static";
    } else if (const Token* const next = TokenFrom(span.end);
               next != nullptr && next->text == ";") {
      span.end = next->end;
    }
    // So that later cells, which repeat it, compile it only if they use it.
    if (cursor.kind == CXCursor_FunctionDecl && clang_isCursorDefinition(cursor) != 0 &&
        clang_Cursor_isFunctionInlined(cursor) == 0 && !Has(span, "template") &&
        !Has(span, "extern"))
      span.prefix = "inline";
    if (cursor.kind == CXCursor_UsingDirective || clang_Cursor_isAnonymous(cursor) != 0)
      span.names.clear();
    AddInnerNames(cursor, span.inner_names);
    Merge(std::move(span));
  }

  std::vector<CellPart> Parts() {
    AddDirectives();
    std::ranges::sort(spans_, {}, &Span::begin);
    std::vector<CellPart> parts;
    std::size_t done = 0;
    const auto add_statements = [&](std::size_t end) {
      if (const Token* const first = TokenFrom(done); first != nullptr && first->begin < end)
        parts.push_back(PartOf({first->begin, end}));
    };
    for (const Span& span : spans_) {
      add_statements(span.begin);
      parts.push_back(PartOf(span));
      done = span.end;
    }
    add_statements(cell_.size());
    if (parts.empty() || tokens_.back().text == ";" || tokens_.back().in_directive) return parts;
    const bool shows = parts.back().kind == Kind::kStatements && EndsWithExpression();
    parts.back().text += shows ? ", ::ranktest::detail::ShowValue();\n" : ";\n";
    return parts;
  }

 private:
  const Token* TokenFrom(std::size_t offset) const {
    const auto found = std::ranges::lower_bound(tokens_, offset, {}, &Token::begin);
    return found == tokens_.end() ? nullptr : &*found;
  }

  std::size_t SemicolonFrom(std::size_t offset) const {
    const auto found = std::ranges::find_if(tokens_, [&](const Token& t) {
      return t.begin >= offset && t.depth == 0 && t.text == ";";
    });
    return found == tokens_.end() ? cell_.size() : found->end;
  }

  // To C++, `Type(name)` declares the name. At the end of a cell, with no semicolon, it is a value.
  bool IsLastConversion(const Span& span, std::size_t name) const {
    const Token* const token = TokenFrom(name);
    return token != nullptr && token != tokens_.data() && token[-1].text == "(" &&
           !Has({span.begin, cell_.size()}, ";");
  }

  bool Has(const Span& span, std::string_view word) const {
    return std::ranges::any_of(tokens_, [&](const Token& t) {
      return t.begin >= span.begin && t.end <= span.end && t.depth == 0 && t.text == word;
    });
  }

  // One declaration may declare several names, and a type along with them.
  void Merge(Span span) {
    // Attributes stand before the extent.
    if (span.begin > 0 && Trim(std::string_view(cell_).substr(0, span.begin)).ends_with("]]")) {
      span.begin = cell_.rfind("[[", span.begin);
      if (span.prefix == "inline") span.prefix.clear();
    }
    if (spans_.empty() || span.begin >= spans_.back().end) {
      spans_.push_back(std::move(span));
      return;
    }
    Span& earlier = spans_.back();
    if (span.kind == Kind::kVariables && earlier.kind != Kind::kVariables) {
      if (earlier.what != CXCursor_VarDecl) earlier.names.clear();
      earlier.kind = span.kind;
      earlier.prefix = span.prefix;
    }
    earlier.begin = std::min(earlier.begin, span.begin);
    earlier.end = std::max(earlier.end, span.end);
    earlier.names.insert(earlier.names.end(), span.names.begin(), span.names.end());
  }

  void AddDirectives() {
    for (auto token = tokens_.begin(); token + 1 < tokens_.end(); ++token) {
      const std::string& word = token[1].text;
      const auto holds = [&](const Span& span) {
        return span.begin <= token->begin && token->begin < span.end;
      };
      if (token->text != "#" || token->depth != 0 ||
          (word != "include" && word != "define" && word != "undef") ||
          std::ranges::any_of(spans_, holds))
        continue;
      std::size_t end = cell_.find('\n', token->begin);
      while (end != std::string::npos && cell_[end - 1] == '\\') end = cell_.find('\n', end + 1);
      spans_.push_back({token->begin, std::min(end, cell_.size()),
                        word == "include" ? Kind::kInclude : Kind::kDefinition});
    }
  }

  bool EndsWithExpression() const {
    auto first = std::find_if(tokens_.rbegin() + 1, tokens_.rend(), [](const Token& t) {
                   return t.depth == 0 && (t.text == ";" || t.text == "}" || t.in_directive);
                 }).base();
    // A brace after a type's name ends an initialiser, and one after anything else a block.
    if (tokens_.back().text == "}") {
      const auto open = std::ranges::find_if(std::views::reverse(tokens_), [](const Token& t) {
        return t.depth == 0 && t.text == "{";
      });
      if (open + 1 >= tokens_.rend() || !(open[1].is_name || open[1].text == ">")) return false;
    }
    return !Contains(" if else for while do return throw ", " " + first->text + " ");
  }

  CellPart PartOf(const Span& span) const {
    const std::string_view before = std::string_view(cell_).substr(0, span.begin);
    CellPart part{span.kind,
                  span.prefix + "\n#line " + std::to_string(1 + std::ranges::count(before, '\n')) +
                      " \"" + name_ + "\"\n",
                  span.names};
    part.text.append(span.begin - (before.rfind('\n') + 1), ' ')
        .append(cell_, span.begin, span.end - span.begin)
        .append("\n");
    // A specifier must follow the attributes.
    if (const std::size_t attributes = part.text.find("]]");
        !span.prefix.empty() && cell_.compare(span.begin, 2, "[[") == 0)
      part.text.insert(attributes + 2, " " + span.prefix).erase(0, span.prefix.size());
    for (const Token& token : tokens_) {
      const bool is_member =
          &token != tokens_.data() && Contains(" . -> :: ", " " + (&token)[-1].text + " ");
      if (token.is_name && !is_member && token.begin >= span.begin && token.end <= span.end)
        part.mentions.insert(token.text);
    }
    for (const std::string& name : span.inner_names) part.mentions.erase(name);
    part.is_namespace = span.what == CXCursor_Namespace || span.what == CXCursor_NamespaceAlias;
    part.is_using_directive = span.what == CXCursor_UsingDirective;
    return part;
  }

  std::string cell_;
  std::string name_;
  std::vector<Token> tokens_;
  std::vector<Span> spans_;
};

}  // namespace

ParsedCell ParseCell(const std::string& cell, const std::string& name, const std::string& context,
                     std::vector<std::string> flags) {
  // As in clang's own interpreter, statements may then stand at the top level.
  flags.insert(flags.end(), {"-Xclang", "-fincremental-extensions", "-ferror-limit=0"});
  const ClangUnit unit(context + cell + "\n;", flags, 0);
  Splitter splitter(cell, name);
  for (const CXCursor& cursor : unit.TopLevel()) splitter.Add(cursor, context.size());
  return {splitter.Parts(), unit.HasErrors()};
}

}  // namespace ranktest::internal
