// ranktest-kernel: cells from Jupyter.

#include <csignal>
#include <fstream>
#include <iostream>
#include <xeus-zmq/xserver_zmq.hpp>
#include <xeus-zmq/xzmq_context.hpp>
#include <xeus/xhelper.hpp>
#include <xeus/xinterpreter.hpp>
#include <xeus/xkernel.hpp>
#include <xeus/xkernel_configuration.hpp>

#include "harness/frontends/shell/cell_splitter.h"
#include "harness/frontends/shell/shell.h"
#include "harness/runner/config/settings.h"
#include "harness/runner/report/printable.h"
#include "harness/support/os/environment.h"
#include "harness/support/os/process.h"

namespace ranktest::internal {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kUsage = R"(Usage: ranktest-kernel --install [-n RANKS] [--gpu]

Makes the kernel "ranktest" known to this user's Jupyter. Its notebooks start with that many ranks,
2 by default, and with emulated GPUs if --gpu is given. %restart changes both.
)";

// xeus's threads do not survive a signal, so only a running cell gets SIGINT.
void MaskInterrupts(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(how, &signals, nullptr);
}

class Interpreter : public xeus::xinterpreter {
 public:
  explicit Interpreter(const ShellOptions& options)
      : shell_(std::make_unique<Shell>(options, [this](const std::string& text) {
          if (!silent_) publish_stream("stdout", Printable(text));
        })) {}

 private:
  void configure_impl() override {}

  void execute_request_impl(send_reply_callback reply, int number, const std::string& code,
                            xeus::execute_request_config config,
                            json /*user_expressions*/) override {
    silent_ = config.silent;
    MaskInterrupts(SIG_UNBLOCK);
    const Shell::Result result = shell_ ? shell_->Run(code, number) : Shell::Result{true};
    MaskInterrupts(SIG_BLOCK);
    const std::string report = Printable(result.report);
    if (!result.value.empty() && !silent_)
      publish_execution_result(number, {{"text/plain", std::string(Trim(result.value))}},
                               json::object());
    if (!result.failed) {
      if (!report.empty() && !silent_) publish_stream("stderr", report);
      reply(xeus::create_successful_reply());
      return;
    }
    const std::vector<std::string> lines = Split(Trim(report), '\n');
    if (!silent_) publish_execution_error("Failure", report, lines);
    reply(xeus::create_error_reply("Failure", report, lines));
  }

  json complete_request_impl(const std::string& /*code*/, int cursor) override {
    return xeus::create_complete_reply(json::array(), cursor, cursor);
  }
  json inspect_request_impl(const std::string& /*code*/, int /*cursor*/, int /*detail*/) override {
    return xeus::create_inspect_reply();
  }
  json is_complete_request_impl(const std::string& code) override {
    return xeus::create_is_complete_reply(IsWholeCell(code, std::nullopt) ? "complete"
                                                                          : "incomplete");
  }
  json kernel_info_request_impl() override {
    return xeus::create_info_reply("ranktest", RANKTEST_VERSION, "C++", "20", "text/x-c++src",
                                   ".cc", "cpp", std::string("text/x-c++src"), "",
                                   "Each cell runs on all ranks. %help lists the commands.");
  }
  json shutdown_request_impl(bool restart) override {
    // Now, since Jupyter may kill this process as soon as it has the reply.
    shell_.reset();
    return xeus::create_shutdown_reply(restart);
  }
  // Jupyter sends SIGINT instead, as the kernel's file asks.
  json interrupt_request_impl() override { return xeus::create_interrupt_reply(); }

  bool silent_ = false;  // The request is to publish nothing.
  std::unique_ptr<Shell> shell_;
};

void Install(const ShellOptions& options) {
  Variables variables = ByName(CurrentEnvironment());
  fs::path data = variables["JUPYTER_DATA_DIR"];
  if (data.empty())
    data = (variables["XDG_DATA_HOME"].empty() ? variables["HOME"] + "/.local/share"
                                               : variables["XDG_DATA_HOME"]) +
           "/jupyter";
  const fs::path file = data / "kernels/ranktest/kernel.json";
  json command{fs::read_symlink("/proc/self/exe"), "-n", std::to_string(options.ranks), "-f",
               "{connection_file}"};
  if (options.gpu) command.push_back("--gpu");
  const json kernel{{"display_name", "C++ on ranks (ranktest)"},
                    {"language", "C++"},
                    {"argv", command},
                    {"interrupt_mode", "signal"}};
  fs::create_directories(file.parent_path());
  if (!(std::ofstream(file) << kernel.dump(2) << std::flush))
    throw std::runtime_error("cannot write " + file.string() + ".");
  std::cout << "Installed the kernel \"ranktest\" as " << file.string() << ".\n";
}

int Main(std::vector<std::string> arguments) {
  const ShellOptions options = TakeShellOptions(arguments);
  if (arguments == std::vector<std::string>{"--install"}) {
    Install(options);
    return 0;
  }
  if (arguments.size() < 2 || arguments[0] != "-f") {
    std::cout << kUsage;
    return arguments == std::vector<std::string>{"--help"} ? 0 : 2;
  }
  MaskInterrupts(SIG_BLOCK);
  xeus::xkernel(xeus::load_configuration(arguments[1]), xeus::get_user_name(),
                xeus::make_zmq_context(), std::make_unique<Interpreter>(options),
                xeus::make_xserver_default)
      .start();
  return 0;
}

}  // namespace
}  // namespace ranktest::internal

int main(int argc, char** argv) try {
  return ranktest::internal::Main({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "ranktest-kernel: " << error.what() << "\n";
  return 2;
}
