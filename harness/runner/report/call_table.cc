#include "harness/runner/report/call_table.h"

#include <algorithm>
#include <functional>
#include <span>

namespace ranktest::internal {
namespace {

constexpr std::size_t kMostColumns = 6;
constexpr std::size_t kWidth = 130;

std::string Abridge(std::vector<std::string> parts, std::size_t most, std::string_view separator) {
  if (parts.size() > most) {
    parts[most - 1] = "and " + std::to_string(parts.size() - most + 1) + " more";
    parts.resize(most);
  }
  return Join(parts, separator);
}

std::string DescribeTensors(const std::vector<TensorInfo>& tensors) {
  std::vector<std::string> parts;
  parts.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) {
    parts.push_back(tensor.dtype + "[" + JoinNumbers(tensor.shape, ",") + "]" +
                    (tensor.layout.empty() ? "" : " " + tensor.layout));
  }
  if (parts.size() > 1 && std::ranges::adjacent_find(parts, std::not_equal_to()) == parts.end()) {
    return std::to_string(parts.size()) + " x " + parts.front();
  }
  return Abridge(parts, 4, " ");
}

std::string DescribeSplits(const std::vector<std::int64_t>& splits) {
  if (splits.empty()) return "";
  return " split " + Abridge(Split(JoinNumbers(splits, ","), ','), 9, ",");
}

struct Cell {
  std::string number;
  std::string call;
  std::string place;

  bool operator==(const Cell&) const = default;
};

struct Column {
  RankSet ranks;
  std::vector<Cell> cells;  // Newest first.
};

std::vector<Cell> Cells(const RankCalls& calls, const Places& places) {
  std::vector<Cell> cells;
  for (const auto& [call, group, twin] : calls.rows) {
    const bool name_group = !group.empty() && call.kind != CallKind::kNewGroup;
    cells.push_back({std::to_string(call.number),
                     DescribeCall(call) + (name_group ? " in " + group : "") +
                         (twin > 0 ? " #" + std::to_string(twin) : ""),
                     places.OfSite(calls.rank, call.site).label});
  }
  if (!calls.state.empty()) cells.push_back({"", "(" + calls.state + ")", ""});
  std::ranges::reverse(cells);
  return cells;
}

std::string PadRight(std::string text, std::size_t width) {
  text.resize(std::max(text.size(), width), ' ');
  return text;
}

// For each row, the call number that all columns share. Nothing if in some row they differ.
std::vector<std::string> CommonNumbers(std::span<const Column> columns, std::size_t rows) {
  std::vector<std::string> numbers(rows);
  for (const Column& column : columns) {
    for (std::size_t row = 0; row < column.cells.size(); ++row) {
      const std::string& number = column.cells[row].number;
      if (numbers[row].empty()) numbers[row] = number;
      if (!number.empty() && number != numbers[row]) return {};
    }
  }
  return numbers;
}

// The heading, then the rows, oldest first, all equally wide.
std::vector<std::string> LayOut(const Column& column, std::size_t rows, bool with_numbers) {
  std::vector<std::string> calls(rows);
  std::size_t call_width = 0;
  for (std::size_t row = 0; row < column.cells.size(); ++row) {
    const Cell& cell = column.cells[row];
    calls[row] = (with_numbers && !cell.number.empty() ? cell.number + ": " : "") + cell.call;
    call_width = std::max(call_width, calls[row].size());
  }
  std::vector<std::string> lines{NameRanks(column.ranks)};
  for (std::size_t row = rows; row-- > 0;) {
    const std::string place = row < column.cells.size() ? column.cells[row].place : "";
    lines.push_back(place.empty() ? calls[row] : PadRight(calls[row], call_width + 2) + place);
  }
  const std::size_t width = std::ranges::max(lines, {}, &std::string::size).size();
  for (std::string& line : lines) line = PadRight(line, width);
  return lines;
}

std::vector<std::string> Margin(const std::vector<std::string>& numbers, std::size_t rows) {
  std::size_t width = 2;
  for (const std::string& number : numbers) width = std::max(width, number.size());
  std::vector<std::string> lines{numbers.empty() ? "   " : std::string(width, ' ') + "call"};
  for (std::size_t row = rows; row-- > 0;) {
    lines.emplace_back(row == 0 ? "  >" : "   ");
    if (!numbers.empty())
      lines.back() += std::string(width + 1 - numbers[row].size(), ' ') + numbers[row];
  }
  return lines;
}

std::string ShowColumns(std::span<const Column> columns) {
  std::size_t rows = 0;
  for (const Column& column : columns) rows = std::max(rows, column.cells.size());
  const std::vector<std::string> numbers = CommonNumbers(columns, rows);
  const std::vector<std::string> margin = Margin(numbers, rows);

  // Columns that do not fit beside the others start a new block below them.
  std::vector<std::vector<std::string>> blocks;
  for (const Column& column : columns) {
    const std::vector<std::string> lines = LayOut(column, rows, numbers.empty());
    if (blocks.empty() || blocks.back()[0].size() + lines[0].size() > kWidth)
      blocks.push_back(margin);
    const bool first = blocks.back()[0] == margin[0];
    for (std::size_t i = 0; i < lines.size(); ++i)
      blocks.back()[i] += (first ? "  " : "  |  ") + lines[i];
  }
  std::string text;
  for (const std::vector<std::string>& block : blocks) {
    if (!text.empty()) text += "\n";
    for (const std::string& line : block)
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

}  // namespace

std::string DescribeCall(const Call& call) {
  std::string text(CallName(call));
  if (call.kind == CallKind::kNewGroup) {
    return text + "({" + RankRanges({call.members.begin(), call.members.end()}) + "})";
  }
  if (IsMeeting(call.kind)) {
    return text + " as member " + std::to_string(call.attendance.member) + " of " +
           std::to_string(call.attendance.size);
  }
  if (!call.inputs.empty())
    text += " " + DescribeTensors(call.inputs) + DescribeSplits(call.input_splits);
  if (!call.outputs.empty())
    text += " -> " + DescribeTensors(call.outputs) + DescribeSplits(call.output_splits);
  if (!call.reduce_op.empty() && call.reduce_op != "SUM") text += " " + call.reduce_op;
  if (call.kind == CallKind::kSend || call.kind == CallKind::kRecv) {
    text += (call.kind == CallKind::kSend ? " to " : " from ") + std::to_string(call.peer);
  } else if (IsMpiTransfer(call)) {
    text += " from any";
  } else if (call.peer >= 0) {
    text += " root " + std::to_string(call.peer);
  }
  if (IsMpiTransfer(call) && call.tag == kAnyTag) return text + " any tag";
  if (call.tag != 0 || IsMpiTransfer(call)) text += " tag " + std::to_string(call.tag);
  return text;
}

std::string ShowCallTable(const std::vector<RankCalls>& table, const RankSet& culprits,
                          const Places& places) {
  std::vector<Column> columns;
  for (const RankCalls& calls : table) {
    std::vector<Cell> cells = Cells(calls, places);
    auto column = std::ranges::find(columns, cells, &Column::cells);
    if (column == columns.end()) column = columns.insert(column, {{}, std::move(cells)});
    column->ranks.insert(calls.rank);
  }
  if (columns.empty()) return "";
  if (columns.size() <= kMostColumns) return ShowColumns(columns);

  // The largest column stays, to show what the culprits differ from.
  std::ranges::stable_sort(columns, std::greater(), [](const Column& c) { return c.ranks.size(); });
  std::stable_partition(columns.begin() + 1, columns.end(),
                        [&](const Column& c) { return culprits.contains(*c.ranks.begin()); });
  RankSet hidden;
  for (; columns.size() > kMostColumns; columns.pop_back()) hidden.merge(columns.back().ranks);
  std::ranges::sort(columns, {}, &Column::ranks);
  return ShowColumns(columns) + "\n  Not shown: " + NameRanks(hidden) + ".\n";
}

}  // namespace ranktest::internal
