// Stands before a function that the interpreter gives to compiled modules.
#pragma once

namespace ranktest::internal::python {

// Modules that are loaded from now on call `replacement`. Gives the function that they would have
// called. Preloading could not do this, since the interpreter is often the program itself.
void* ReplaceExport(const char* name, void* replacement);

}  // namespace ranktest::internal::python
