// Gloo writes to its sockets with writev(), which raises SIGPIPE if the peer has just died. Python
// ignores that signal, so Gloo counts on getting the error instead.
#pragma once

namespace ranktest::internal {

// From now on a SIGPIPE that libtorch brings on itself does not end the process. Any other still
// does. It changes nothing if the program handles or ignores the signal.
void SurviveBackendsBrokenPipes();

}  // namespace ranktest::internal
