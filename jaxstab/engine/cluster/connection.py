"""Reaches a Dask cluster, and puts the work on its workers."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any

from jaxstab.engine.cluster.local import local_cluster
from jaxstab.engine.cluster.work import Payload
from jaxstab.pickling import packed

_DELIVERIES = 3  # one fails if any worker dies while it is made


def check_client(client: Any, devices: Any = None) -> None:
    """A client, a scheduler's address, or a number of workers to start here."""
    try:
        import distributed
    except ImportError as error:
        raise ImportError(
            'Running on workers needs Dask. Install it: pip install "jaxstab[dask]"'
        ) from error
    if not isinstance(client, distributed.Client | str | int) or isinstance(client, bool):
        raise ValueError(
            "client must be a distributed.Client or a scheduler's address; got "
            f"{type(client).__name__}. For a cluster, pass Client(cluster)."
        )
    if isinstance(client, distributed.Client) and client.asynchronous:
        raise ValueError("client is asynchronous. Pass its scheduler's address instead.")
    if is_closed(client):
        raise ValueError("client is closed. Pass one that is connected to a cluster.")
    if devices is not None:
        raise ValueError("Give client or devices, not both: each worker uses its own devices.")


def is_closed(client: Any) -> bool:
    """An address is never known to be."""
    return not isinstance(client, str | int) and client.status in ("closing", "closed")


@contextlib.contextmanager
def connected(target: Any) -> Iterator[Any]:
    import distributed

    with contextlib.ExitStack() as stack:
        if isinstance(target, int):
            target = stack.enter_context(local_cluster(target))
        if not isinstance(target, distributed.Client):
            try:
                target = stack.enter_context(distributed.Client(target, set_as_default=False))
            except OSError as error:
                raise ConnectionError(f"Cannot reach the Dask scheduler: {error}") from None
        try:
            yield target
        except distributed.comm.CommClosedError:
            raise lost() from None


@contextlib.contextmanager
def delivered(client: Any, payload: Payload) -> Iterator[str]:
    """Send the work to every worker, present and future. Gives the name that it has there."""
    from jaxstab.engine.cluster.worker import Delivery

    def abandoned(dask_scheduler: Any) -> list[str]:
        """What drivers that were killed have left on the cluster."""
        ours = [name for name in dask_scheduler.worker_plugins if name.startswith("jaxstab ")]
        return [name for name in ours if name.split()[1] not in dask_scheduler.clients]

    for name in client.run_on_scheduler(abandoned):
        _withdraw(client, name)
    delivery, name = Delivery(packed(payload)), f"jaxstab {client.id} {uuid.uuid4().hex}"
    try:
        for attempt in range(1, _DELIVERIES + 1):
            try:
                client.register_plugin(delivery, name=name)
                break
            except OSError as error:
                if attempt == _DELIVERIES or client.status != "running":
                    raise ConnectionError(f"Cannot send the work to Dask: {error}") from None
        yield name
    finally:
        _withdraw(client, name)


def lost() -> ConnectionError:
    return ConnectionError("The Dask scheduler went away. A stored sweep resumes where it stopped.")


def _withdraw(client: Any, name: str) -> None:
    if client.status == "running":
        with contextlib.suppress(Exception):  # it only frees memory, and a worker may be gone
            client.unregister_worker_plugin(name)
