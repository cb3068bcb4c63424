#include "harness/frontends/python/running_code.h"

#include <algorithm>

namespace ranktest::internal::python {
namespace {

std::vector<std::pair<PyObject*, bool>>& Folders() {
  static auto* const folders = new std::vector<std::pair<PyObject*, bool>>;
  return *folders;
}

}  // namespace

void SetFoldersOfCode(const std::vector<std::pair<pybind11::str, bool>>& folders) {
  for (const auto& [folder, is_library] : folders)
    Folders().emplace_back(folder.inc_ref().ptr(), is_library);
}

bool IsOfLibrary(const PyCodeObject& code) {
  const auto folder = std::ranges::find_if(Folders(), [&](const auto& one) {
    return PyUnicode_Tailmatch(code.co_filename, one.first, 0, PY_SSIZE_T_MAX, -1) == 1;
  });
  return folder != Folders().end() && folder->second;
}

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

PyCodeObject* CodeOf(_PyInterpreterFrame* frame) {
  if (_PyFrame_IsIncomplete(frame)) return nullptr;
#if PY_MINOR_VERSION >= 13
  return _PyFrame_GetCode(frame);
#else
  return frame->f_code;
#endif
}

}  // namespace ranktest::internal::python
