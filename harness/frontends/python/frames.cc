// A thread reads its own frames, without the GIL: ops run without it, and its holder may want a
// lock that the reader has. So this looks into the interpreter's structs, as faulthandler does, and
// calls only functions of Python's that allocate nothing.

#include "harness/frontends/python/frames.h"

#include <algorithm>
#include <array>

#include <boost/nowide/utf/utf.hpp>

#include "harness/frontends/python/frame_struct.h"
#include "harness/support/stacks/script_frames.h"

namespace ranktest::internal::python {
namespace {

// A frame is the address of its code object, without the three bits that are 0, and its line. The
// number of its instruction would not do: that changes when Python specialises the code.
constexpr int kLineBits = 19;
constexpr std::uintptr_t kLastLine = (std::uintptr_t{1} << kLineBits) - 1;

std::vector<std::pair<PyObject*, bool>>& Folders() {
  static auto* const folders = new std::vector<std::pair<PyObject*, bool>>;
  return *folders;
}

bool IsOfLibrary(const PyCodeObject& code) {
  const auto folder = std::ranges::find_if(Folders(), [&](const auto& one) {
    return PyUnicode_Tailmatch(code.co_filename, one.first, 0, PY_SSIZE_T_MAX, -1) == 1;
  });
  return folder != Folders().end() && folder->second;
}

// Null if the calling thread runs no Python.
_PyInterpreterFrame* InnermostFrame() {
  const PyThreadState* const thread =
      Py_IsInitialized() != 0 ? PyGILState_GetThisThreadState() : nullptr;
  if (thread == nullptr) return nullptr;
#if PY_MINOR_VERSION >= 13
  return thread->current_frame;
#else
  return thread->cframe->current_frame;
#endif
}

// Null for a frame that runs no code of a file yet.
PyCodeObject* CodeOf(_PyInterpreterFrame* frame) {
  if (_PyFrame_IsIncomplete(frame)) return nullptr;
#if PY_MINOR_VERSION >= 13
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

int LineOf(_PyInterpreterFrame* frame, PyCodeObject* code) {
  const int offset = _PyInterpreterFrame_LASTI(frame) * static_cast<int>(sizeof(_Py_CODEUNIT));
  return std::max(PyCode_Addr2Line(code, offset), 0);
}

// Not that of a private function, or of a decorator's wrapper.
bool HasTellingName(const PyCodeObject& code) {
  return PyUnicode_FindChar(code.co_qualname, '<', 0, PY_SSIZE_T_MAX, 1) == -1 &&
         (PyUnicode_FindChar(code.co_name, '_', 0, 1, 1) == -1 ||
          PyUnicode_CompareWithASCIIString(code.co_name, "__init__") == 0);
}

// A stretch of a library's frames leaves one: the outermost with a telling name.
Addresses TakeStack() {
  Addresses stack;
  bool is_in_library = false;
  for (auto* frame = InnermostFrame(); frame != nullptr && stack.size < stack.values.size();
       frame = frame->previous) {
    PyCodeObject* const code = CodeOf(frame);
    if (code == nullptr) continue;
    const bool was_in_library = std::exchange(is_in_library, IsOfLibrary(*code));
    if (was_in_library && is_in_library) {
      if (!HasTellingName(*code)) continue;
      --stack.size;
    }
    const auto line = static_cast<std::uintptr_t>(LineOf(frame, code));
    stack.values.at(stack.size++) = kScriptFrame |
                                    reinterpret_cast<std::uintptr_t>(code) << (kLineBits - 3) |
                                    std::min(line, kLastLine);
  }
  return stack;
}

template <std::size_t Room>
std::string_view AsUtf8(PyObject* text, std::array<char, Room>& buffer) {
  using Utf8 = boost::nowide::utf::utf_traits<char>;
  char* end = buffer.data();
  for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text) && &buffer.back() - end > 4; ++i)
    end = Utf8::encode(PyUnicode_READ_CHAR(text, i), end);
  return {buffer.data(), end};
}

void AppendFrame(std::uintptr_t frame, std::size_t limit, std::string& out) {
  const std::uintptr_t address = (frame & ~kScriptFrame) >> kLineBits << 3;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* const code = reinterpret_cast<PyCodeObject*>(address);
  std::array<char, 256> function{};
  std::array<char, 1024> file{};
  AppendScriptFrame({AsUtf8(code->co_qualname, function), AsUtf8(code->co_filename, file),
                     static_cast<int>(frame & kLastLine), IsOfLibrary(*code)},
                    limit, out);
}

}  // namespace

void ShowPythonInStacks(const std::vector<std::pair<pybind11::str, bool>>& folders) {
  for (const auto& [folder, is_library] : folders)
    Folders().emplace_back(folder.inc_ref().ptr(), is_library);
  TheInterpreter() = {TakeStack, AppendFrame};
}

}  // namespace ranktest::internal::python
