"""torch.distributed on the case's store, with the emulated NCCL and a Gloo that is checked."""

import datetime
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import _ranktest_torch as device
import torch

from . import _refusal, in_rank, rank

# Beyond any deadline, and within what Gloo can count in milliseconds.
_FOR_EVER = datetime.timedelta(days=21)
_meetings: Counter[str] = Counter()


def _new_config() -> SimpleNamespace:
    unset = dict.fromkeys(
        ("blocking", "cga_cluster_size", "min_ctas", "max_ctas", "split_share"), -(2**31)
    )
    return SimpleNamespace(**unset, net_name=None)


def add_nccl() -> None:
    """Just before torch.distributed looks for it."""
    c10d = torch._C._distributed_c10d
    names = [name for name in vars(c10d) if name.startswith("ProcessGroupNCCL")]
    for name in names:
        delattr(c10d, name)
    device.bind_nccl(c10d)
    nccl = c10d.ProcessGroupNCCL
    nccl.uid = 0
    nccl.perform_nocolor_split = lambda own, gpu: own._join_split(gpu.index)
    # What a program sets there tunes the real NCCL.
    nccl.Options.config = property(lambda own: vars(own).setdefault("_config", _new_config()))
    c10d._dump_nccl_trace = c10d._dump_nccl_trace_json = _refusal.function("NCCL's flight recorder")
    nccl.Options.__deepcopy__ = lambda own, _: own.__copy__()
    c10d._DEFAULT_PG_NCCL_TIMEOUT = datetime.timedelta(minutes=10)


def _require_ranks(size: int) -> None:
    if size > 1 and not in_rank():
        raise RuntimeError(
            f"ranktest: this process joins a group of {size}, and is no rank. Run a script with "
            f"-n {size}, as torchrun would, or mark a test with @pytest.mark.ranks({size})."
        )


def _drop_long_timeout(given: Any) -> None:
    """Such as the defaults. While a wait may yet time out, it is no deadlock."""
    if in_rank() and given.timeout >= datetime.timedelta(minutes=5):
        given.timeout = _FOR_EVER
        device.store().set_timeout(_FOR_EVER)


def _make_nccl(given: Any, options: Any) -> Any:
    _require_ranks(given.group_size)
    c10d = torch.distributed.distributed_c10d
    # The rewritten backend of later versions binds the group to a GPU, and so connects at once.
    gpu = c10d._nccl2_device(given) if hasattr(c10d, "_nccl2_device") else None
    nccl = c10d._create_nccl_process_group(given, options)
    _drop_long_timeout(given)
    if gpu is not None:
        nccl.eager_connect_single_device(gpu)
    return nccl


def _make_gloo(given: Any, options: Any) -> Any:
    make = torch.distributed.distributed_c10d._create_gloo_process_group
    if not in_rank():
        return make(given, options)
    _drop_long_timeout(given)
    # First, since a wait within Gloo's constructor could not be proven to be endless.
    given.store.set(f"Gloo's member {given.group_rank}", str(rank()))
    members = [int(given.store.get(f"Gloo's member {one}")) for one in range(given.group_size)]
    return device.watch_gloo(make(given, options), members)


def _on_store_of_case(real: Callable[..., Any]) -> Callable[..., Iterator[Any]]:
    """No port is fought over there, and a wait for a key can be proven to be endless."""
    rendezvous = sys.modules["torch.distributed.rendezvous"]

    def meet(url: str, **options: Any) -> Iterator[Any]:
        address = rendezvous.urlparse(url)
        query = rendezvous._query_to_dict(address.query)
        place = [query.get(name) or os.environ.get(name.upper()) for name in ("rank", "world_size")]
        port = address.port or (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"))
        if not port or None in place:
            # It says what is missing.
            yield from real(url, **options)
        own, size = (int(str(number)) for number in place)
        _require_ranks(size)
        if not in_rank():
            yield torch.distributed.HashStore(), own, size
        # A rank that was given another port, or skips a meeting, waits alone as it would.
        key = f"port {port}"
        _meetings[key] += 1
        yield torch.distributed.PrefixStore(f"{key}/{_meetings[key]}", device.store()), own, size

    return meet


def finish() -> None:
    """Once torch has been imported."""
    backends = torch.distributed.Backend
    makers = {"gloo": _make_gloo, "nccl": _make_nccl}
    for name in ("gloo", "nccl", "nccl2", "nccl-lazy", "nccl-legacy"):
        backends._ensure_backend_registered(name[:4])
        backends._plugins[name.upper()] = backends._BackendPlugin(makers[name[:4]], True)
    handlers = sys.modules["torch.distributed.rendezvous"]._rendezvous_handlers
    for scheme in ("env", "tcp"):
        handlers[scheme] = _on_store_of_case(handlers[scheme])
