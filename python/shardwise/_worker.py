"""A worker process: one rank of one attempt at a job."""

import faulthandler
import gc
import json
import os
import sys

from . import _errors, _native
from ._interpreters import become_worker


def main() -> None:
    become_worker()
    # What the imports make stays, so collecting during them and at the exit only costs time.
    gc.disable()
    order = json.loads(sys.argv.pop())
    caller, peers = order["caller"], order["peers"]
    for descriptor in (caller, *peers):
        os.set_inheritable(descriptor, False)

    def tell(**event: object) -> None:
        os.write(caller, json.dumps(event).encode() + b"\n")

    hooks = []
    try:
        # It is opened anew, since all workers share the offset of the descriptor.
        size = os.fstat(order["payload"]).st_size
        with open(f"/proc/self/fd/{order['payload']}", "rb") as payload:
            if size:
                from ._shipping import unpack

                hooks = unpack(payload.read())
    except _errors.Error as error:
        return tell(broken=str(error))
    except BaseException as error:
        return tell(broken=f"a worker cannot load the hook: {_errors.brief(error)}")
    os.close(order["payload"])
    gc.freeze()
    gc.enable()
    for trial in filter(None, (getattr(hook.process, "trial", None) for hook in hooks)):
        trial.fatal, trial.announce = order["fatal"], lambda at: tell(trial=at)
    if order["shows_crashes"]:
        faulthandler.enable(all_threads=False)
    place = order["rank"], order["size"]
    _native.name_flags(order["names_flags"])
    spec = _native.Spec(order["spec"])
    _native.Commands(hooks).work(spec, place, caller, peers, order["earlier"])
