"""Interrupts and restarts the kernel, as a notebook's buttons do."""

from jupyter_client.manager import start_new_kernel


def main():
    manager, client = start_new_kernel(kernel_name="ranktest")

    def run(code, on_print=lambda: None):
        shown = []

        def note(message):
            shown.append(str(message["content"]))
            if message["msg_type"] == "stream" and "[rank 0]" in shown[-1]:
                on_print()

        client.execute_interactive(code, output_hook=note)
        return "".join(shown)

    try:
        run("int x = 6; int Seven() { return 7; }")
        shown = run('std::cout << "asleep" << std::endl; pause();', manager.interrupt_kernel)
        assert "Lost with the old ones: x." in shown, shown
        assert "[ranks 0-1] 42" in run("6 * Seven()")
        manager.restart_kernel()
        client.wait_for_ready()
        assert "undeclared identifier" in run("Seven()")
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


main()
