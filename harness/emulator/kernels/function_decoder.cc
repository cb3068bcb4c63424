#include "harness/emulator/kernels/function_decoder.h"

#include <algorithm>

#include <boost/core/demangle.hpp>

#include "harness/emulator/kernels/calls.h"
#include "harness/emulator/kernels/fat_binary.h"
#include "harness/emulator/kernels/lowering.h"
#include "harness/emulator/kernels/register_uses.h"
#include "harness/emulator/kernels/special_registers.h"
#include "harness/support/base/text.h"

namespace ranktest::internal::ptx {
namespace {

// Puts a variable after the `used` bytes, and counts it among them.
Slot Append(U32& used, const Variable& variable) {
  constexpr U64 kMostBytes = 512 << 10;
  const U64 offset = (U64{used} + variable.alignment - 1) / variable.alignment * variable.alignment;
  if (offset + variable.bytes > kMostBytes)
    throw Damaged("its variables in one space take more than 512 KiB");
  used = static_cast<U32>(offset + variable.bytes);
  return {static_cast<U32>(offset), static_cast<U32>(variable.bytes)};
}

bool IsOfToolkit(std::string_view file) {
  return std::ranges::any_of(std::array{"/targets/", "/cccl/", "/cub/", "/thrust/", "/include/c++/",
                                        "/bin/../include/", "/cuda/include/"},
                             [&](std::string_view part) { return Contains(file, part); });
}

void FailAsNotEmulated(Warp& warp, const Instruction& instruction) {
  warp.Fail(instruction, FirstLane(warp.active),
            {Fault::Kind::kNotEmulated,
             "reached " + warp.kernel.not_emulated[instruction.target] + ", which is not emulated",
             "Give the kernel a twin with ranktest::EmulateKernel()."});
}

class FunctionDecoder {
 public:
  FunctionDecoder(Linkage& linkage, const Function& function, const Body& body,
                  std::optional<U32> routine)
      : linkage_(linkage), function_(function), body_(body), routine_(routine) {}

  void Run() {
    const auto start = static_cast<U32>(kernel_.code.size());
    const std::size_t first_table = kernel_.jump_tables.size();
    LayOutVariables();
    std::vector<U32> starts;
    for (const Statement& statement : body_.statements) {
      starts.push_back(static_cast<U32>(kernel_.code.size()));
      DecodeOrRefuse(statement);
      ReleaseRegisters(statement, static_cast<U32>(starts.size() - 1));
    }
    starts.push_back(static_cast<U32>(kernel_.code.size()));
    pattern_ = {};
    Return();
    for (Instruction& instruction : std::span(kernel_.code).subspan(start)) {
      if (instruction.flow == Flow::kBranch) instruction.target = starts[instruction.target];
    }
    for (std::vector<U32>& table : std::span(kernel_.jump_tables).subspan(first_table)) {
      for (U32& target : table) target = starts[target];
    }
    (routine_ ? kernel_.routines[*routine_].start : kernel_.start) = start;
    if (routine_) kernel_.routines[*routine_].saved = std::move(lasting_);
  }

 private:
  // ---- Names ----

  void LayOutVariables() {
    const std::size_t first = function_.results.size();
    std::vector<Slot> parameters;
    for (const Variable& variable : body_.variables) {
      const bool is_parameter = slots_.size() - first < function_.parameters.size();
      const bool is_in_frame = variable.space != Space::kShared && (routine_ || !is_parameter);
      spaces_.push_back(is_in_frame ? Space::kLocal : variable.space);
      U32& used = variable.space == Space::kShared && !is_parameter ? kernel_.shared_bytes
                                                                    : kernel_.parameter_bytes;
      slots_.push_back(Append(is_in_frame ? frame_bytes_ : used, variable));
      if (is_parameter) parameters.push_back(slots_.back());
    }
    // Even an empty one takes room, so that an endless recursion ends.
    constexpr U32 kFrameAlignment = 16;
    if (routine_ || frame_bytes_ > 0)
      frame_bytes_ = std::max(frame_bytes_ + kFrameAlignment - 1, kFrameAlignment) /
                     kFrameAlignment * kFrameAlignment;
    if (!routine_) {
      kernel_.parameters = std::move(parameters);
      kernel_.frame_bytes = frame_bytes_;
      return;
    }
    const auto narrow = [this] { return builder_.NewRegister(Width::kNarrow); };
    const Routine& own = kernel_.routines[*routine_] = {
        function_.address, 0, narrow(), narrow(), narrow(), frame_bytes_, std::move(parameters)};
    frame_ = own.frame;
    lasting_ = {own.link, own.frame};
  }

  Register RegisterOf(U32 id) {
    std::optional<Register>& own = registers_[id];
    if (!own)
      own = uses_[id].is_brief ? builder_.Borrow(body_.registers[id])
                               : lasting_.emplace_back(builder_.NewRegister(body_.registers[id]));
    return *own;
  }

  void ReleaseRegisters(const Statement& statement, U32 index) {
    const auto release = [&](const Term& term) {
      if (term.kind != Term::Kind::kRegister || !uses_[term.id].is_brief ||
          uses_[term.id].last != index)
        return;
      if (const auto own = std::exchange(registers_[term.id], std::nullopt))
        builder_.GiveBack(*own);
    };
    if (statement.guard) release(*statement.guard);
    for (const Operand& operand : statement.operands) std::ranges::for_each(operand.terms, release);
    for (const Register r : std::exchange(clocks_, {})) builder_.GiveBack(r);
  }

  Value ValueOfVariable(const Variable& variable, Value value) {
    value.space = variable.space;
    if (variable.space == Space::kGlobal || variable.bytes == 0) {
      value.preset = {Preset::Kind::kVariable, 0, kU64, &variable};
      return value;
    }
    const auto [offset, is_new] = linkage_.shared_offsets.try_emplace(&variable);
    if (is_new) offset->second = Append(kernel_.shared_bytes, variable).offset;
    value.number.bits += offset->second;
    return value;
  }

  Value ValueOfName(const Term& term, Value value) {
    // Cooperative groups keep their scratch space there.
    static constexpr Variable kReservedShared{"", Space::kShared, {}, 1024, 16};
    if (term.name == "_") return {.is_read = false};
    if (term.name.starts_with("%reserved_smem_offset"))
      return ValueOfVariable(kReservedShared, value);
    if (IsClock(term.name)) {
      value.r = clocks_.emplace_back(builder_.Borrow(Width::kWide));
      Emit(ReadClock, Flow::kNext, 0).r[0] = *value.r;
      return value;
    }
    value.preset = SpecialRegister(term.name, term.part);
    if (value.preset) return value;
    const Symbol symbol = linkage_.module.Find(term.name, function_.unit);
    if (const auto* const variable = std::get_if<const Variable*>(&symbol))
      return ValueOfVariable(**variable, value);
    missing_ = term.name;
    Demand(std::holds_alternative<const Function*>(symbol));
    missing_ = {};
    value.number.bits += std::get<const Function*>(symbol)->address;
    return value;
  }

  Value ValueOf(const Term& term) {
    Value value{.number = term.number, .is_negated = term.is_negated};
    Demand(term.kind != Term::Kind::kLabel);
    if (term.kind == Term::Kind::kName) return ValueOfName(term, value);
    if (term.kind == Term::Kind::kRegister) {
      const RegisterUse& use = uses_[term.id];
      value.r = RegisterOf(term.id);
      value.is_read = use.reads > 0;
      if (use.origin && parameters_.contains(*use.origin))
        value.origin = parameters_.at(*use.origin);
    } else if (term.kind == Term::Kind::kVariable) {
      value.space = spaces_[term.id];
      value.number.bits += slots_[term.id].offset;
      if (value.space == Space::kLocal) value.r = frame_;
    }
    return value;
  }

  U32 LineOf(U32 location) {
    while (body_.locations[location].inlined_at != 0 && IsOfToolkit(body_.locations[location].file))
      location = body_.locations[location].inlined_at;
    const auto& [file, line, inlined_at] = body_.locations[location];
    if (line == 0) return 0;
    const auto [entry, is_new] = linkage_.lines.try_emplace(
        std::string(file.substr(file.rfind('/') + 1)) + ":" + std::to_string(line),
        kernel_.lines.size());
    if (is_new) kernel_.lines.push_back(entry->first);
    return entry->second;
  }

  // ---- Registers that keep one value ----

  bool IsWrittenOnlyHere(const Term& term) const {
    return term.kind == Term::Kind::kRegister && uses_[term.id].writes == 1 && !registers_[term.id];
  }
  bool MayBePreset(const Term& term) const {
    return IsWrittenOnlyHere(term) && body_.registers[term.id] != Width::kPredicate;
  }

  void MakePreset(U32 id, Register preset, bool is_same_for_all_blocks) {
    is_same_for_all_blocks_[id] = is_same_for_all_blocks;
    registers_[id] = preset;
    uses_[id].is_brief = false;
    is_preset_[id] = true;
  }

  // Such a statement needs no instruction.
  bool DecodeAsPreset(const Statement& statement) {
    if (statement.guard || statement.operands.size() != 2 ||
        statement.operands[1].terms.size() != 1 || statement.modifiers.empty())
      return false;
    const auto& results = statement.operands[0].terms;
    const Term& source = statement.operands[1].terms[0];
    const Type type = TypeNamed(statement.modifiers.back());
    if (type.bytes() == 0 ||
        !std::ranges::all_of(results, [this](const Term& term) { return MayBePreset(term); }))
      return false;
    if (statement.opcode == "ld") return DecodeParameter(results, source, type);
    if (results.size() != 1 ||
        (statement.opcode != "mov" && (statement.opcode != "cvta" || !statement.Has("global"))))
      return false;
    if ((source.kind == Term::Kind::kRegister && !is_preset_[source.id]) || IsClock(source.name))
      return false;
    Value value = ValueOf(source);
    const Width width = body_.registers[results[0].id];
    if (value.r ? value.r->width != width || value.number.bits != 0 ||
                      source.kind != Term::Kind::kRegister
                : value.preset && value.preset->kind != Preset::Kind::kVariable &&
                      width != Width::kNarrow)
      return false;
    if (value.preset && value.preset->kind == Preset::Kind::kVariable)
      value.preset->value += value.number.bits;
    MakePreset(results[0].id,
               value.r ? *value.r
                       : builder_.PresetRegister(value.preset.value_or(Preset{
                                                     Preset::Kind::kNumber, value.number.As(type)}),
                                                 width),
               IsSameForAllBlocks(source));
    return true;
  }

  bool DecodeParameter(std::span<const Term> results, const Term& source, Type type) {
    if (source.kind != Term::Kind::kVariable || spaces_[source.id] != Space::kParameter)
      return false;
    U64 offset = slots_[source.id].offset + source.number.bits;
    if (offset > kernel_.parameter_bytes ||
        offset + results.size() * type.bytes() > kernel_.parameter_bytes)
      return false;
    for (const Term& result : results) {
      MakePreset(result.id,
                 builder_.PresetRegister({Preset::Kind::kParameter, offset, type},
                                         body_.registers[result.id]),
                 true);
      if (type.bits == 64) parameters_[result.id] = static_cast<int>(offset);
      offset += type.bytes();
    }
    return true;
  }

  bool IsSameForAllBlocks(const Term& term) const {
    if (term.kind == Term::Kind::kRegister) return is_same_for_all_blocks_[term.id];
    if (term.kind == Term::Kind::kVariable) return spaces_[term.id] != Space::kLocal;
    return term.name != "%ctaid" && !IsClock(term.name);
  }

  // False unless the statement only computes, from what is the same for all blocks.
  bool PrepareForPrologue(const Statement& statement) {
    if (statement.guard || statement.operands.size() < 2 || !OnlyComputes(statement) ||
        !std::ranges::all_of(statement.operands[0].terms,
                             [this](const Term& term) { return IsWrittenOnlyHere(term); }))
      return false;
    for (const Operand& source : std::span(statement.operands).subspan(1)) {
      if (!std::ranges::all_of(source.terms,
                               [this](const Term& term) { return IsSameForAllBlocks(term); }))
        return false;
    }
    for (const Term& result : statement.operands[0].terms) {
      uses_[result.id].is_brief = false;
      is_same_for_all_blocks_[result.id] = true;
    }
    return true;
  }

  // ---- Statements ----

  Instruction& Emit(Handler run, Flow flow, std::size_t target) {
    Instruction& instruction = kernel_.code.emplace_back(pattern_);
    instruction.run = run;
    instruction.flow = flow;
    instruction.target = static_cast<U32>(target);
    return instruction;
  }

  void DecodeOrRefuse(const Statement& statement) {
    const std::size_t before = kernel_.code.size();
    if (statement.location != location_) line_ = LineOf(location_ = statement.location);
    pattern_ = {.line = line_};
    try {
      if (statement.guard) {
        const Register guard = ValueOf(*statement.guard).r.value_or(Register());
        Demand(guard.width == Width::kPredicate);
        pattern_.guard = guard;
        pattern_.guard_flip = statement.guard->is_negated ? kAllLanes : 0;
      }
      Demand(statement.is_understood);
      DecodeStatement(statement);
    } catch (const NotEmulated&) {
      kernel_.code.resize(before);
      Emit(FailAsNotEmulated, Flow::kNext, kernel_.not_emulated.size());
      kernel_.not_emulated.push_back(
          missing_.empty() ? statement.Name()
                           : "a use of " + boost::core::demangle(
                                               std::string(std::exchange(missing_, {})).c_str()));
    }
  }

  static U32 LabelOf(const Operand& operand) {
    Demand(operand.terms.size() == 1 && operand.terms[0].kind == Term::Kind::kLabel);
    return operand.terms[0].id;
  }

  void DecodeStatement(const Statement& statement) {
    const std::vector<Operand>& operands = statement.operands;
    if (statement.opcode == ".branchtargets" || DecodeAsPreset(statement)) return;
    if (statement.opcode == "ret") return Return();
    if (statement.opcode == "call") return Call(operands);
    if (statement.opcode == "bra") {
      Demand(operands.size() == 1);
      Emit(nullptr, Flow::kBranch, LabelOf(operands[0]));
    } else if (statement.opcode == "brx") {
      Demand(operands.size() == 2 && operands[0].terms.size() == 1 &&
             LabelOf(operands[1]) < body_.statements.size());
      std::vector<U32> table;
      for (const Operand& label : body_.statements[LabelOf(operands[1])].operands)
        table.push_back(LabelOf(label));
      const Value index = ValueOf(operands[0].terms[0]);
      Emit(JumpByTable, Flow::kJump, kernel_.jump_tables.size()).r[0] =
          index.r ? *index.r : builder_.Constant(index.number.bits, Width::kNarrow);
      kernel_.jump_tables.push_back(std::move(table));
    } else {
      const std::size_t first = kernel_.code.size();
      const bool is_for_prologue = PrepareForPrologue(statement);
      std::vector<Values> values(operands.size());
      for (std::size_t k = 0; k < operands.size(); ++k) {
        for (const Term& term : operands[k].terms) values[k].push_back(ValueOf(term));
      }
      Lowering(builder_, statement, std::move(values), pattern_, !routine_).Run();
      if (!is_for_prologue) return;
      std::ranges::copy(std::span(kernel_.code).subspan(first),
                        std::back_inserter(kernel_.prologue));
      kernel_.code.resize(first);
    }
  }

  void Return() {
    routine_ ? Emit(ReturnFromRoutine, Flow::kJump, *routine_) : Emit(nullptr, Flow::kExit, 0);
  }

  // "call (result), function, (arguments), prototype", with all but the function optional.
  void Call(std::span<const Operand> operands) {
    const auto slots_of = [this](const Operand& list) {
      std::vector<Slot> slots;
      for (const Term& term : list.terms) {
        Demand(term.kind == Term::Kind::kVariable && spaces_[term.id] == Space::kLocal);
        slots.push_back(slots_[term.id]);
      }
      return slots;
    };
    CallSite site{frame_ ? *frame_ : builder_.Constant(0, Width::kNarrow), frame_bytes_};
    if (!operands.empty() && operands[0].form == Operand::Form::kList) {
      if (!operands[0].terms.empty()) site.result = slots_of(operands[0])[0];
      operands = operands.subspan(1);
    }
    Demand(!operands.empty() && operands[0].form == Operand::Form::kPlain);
    if (operands.size() > 1 && operands[1].form == Operand::Form::kList)
      site.arguments = slots_of(operands[1]);
    const Term& callee = operands[0].terms[0];
    if (const Handler built_in = BuiltInFunction(callee.name)) {
      Emit(built_in, Flow::kNext, kernel_.calls.size()).access.number =
          static_cast<U32>(kernel_.origins.size());
      kernel_.origins.insert(kernel_.origins.end(), 2, -1);
    } else {
      const Value address = ValueOf(callee);
      Emit(CallRoutine, Flow::kJump, kernel_.calls.size()).r[0] =
          address.r ? *address.r : builder_.Constant(address.number.bits, Width::kWide);
      if (site.result.bytes > 0) Emit(FetchResult, Flow::kNext, kernel_.calls.size());
    }
    kernel_.calls.push_back(std::move(site));
  }

  Linkage& linkage_;
  Builder& builder_ = linkage_.builder;
  Kernel& kernel_ = builder_.kernel;
  const Function& function_;
  const Body& body_;
  const std::optional<U32> routine_;

  // By the ids of the registers.
  std::vector<RegisterUse> uses_ = UsesOfRegisters(body_);
  std::vector<std::optional<Register>> registers_{uses_.size()};
  std::vector<bool> is_preset_ = std::vector<bool>(uses_.size());
  std::vector<bool> is_same_for_all_blocks_ = is_preset_;
  std::map<U32, int> parameters_;  // The offsets of those that may be pointers.
  std::vector<Register> lasting_;
  std::vector<Register> clocks_;
  // By the ids of the variables.
  std::vector<Slot> slots_;
  std::vector<Space> spaces_;
  std::optional<Register> frame_;  // The kernel's own begins at 0.
  U32 frame_bytes_ = 0;

  Instruction pattern_;
  U32 location_ = 0;
  U32 line_ = 0;
  std::string_view missing_;  // The name for which a statement is refused.
};

}  // namespace

void DecodeFunction(Linkage& linkage, const Function& function, const Body& body,
                    std::optional<U32> routine) {
  FunctionDecoder(linkage, function, body, routine).Run();
}

}  // namespace ranktest::internal::ptx
