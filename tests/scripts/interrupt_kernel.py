"""Interrupts and restarts the kernel as a notebook's buttons do, and asks it silently."""

from jupyter_client.manager import start_new_kernel


def main():
    manager, client = start_new_kernel(kernel_name="ranktest")

    def run(code, on_print=lambda: None, silent=False):
        shown = []

        def note(message):
            shown.append(str(message["content"]))
            if message["msg_type"] == "stream" and "[rank 0]" in shown[-1]:
                on_print()

        client.execute_interactive(code, output_hook=note, silent=silent)
        return "".join(shown)

    try:
        run("int x = 6; int Seven() { return 7; }")
        shown = run('std::cout << "asleep" << std::endl; pause();', manager.interrupt_kernel)
        assert "Lost with the old ones: x." in shown, shown
        assert "[ranks 0-1] 42" in run("6 * Seven()")
        for code in ('std::cout << "said" << std::endl; 6 * 7', 'ADD_FAILURE() << "said";'):
            shown = run(code, silent=True)
            assert "said" not in shown and "42" not in shown, shown
        manager.restart_kernel()
        client.wait_for_ready()
        assert "undeclared identifier" in run("Seven()")
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


main()
