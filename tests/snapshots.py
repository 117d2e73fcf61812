"""Writes small memory snapshots in PyTorch's format."""

import pickle
from pathlib import Path

MB = 1 << 20
SITE = "/usr/lib/python3/site-packages"
IN_MODULE = (f"{SITE}/torch/nn/modules/module.py", 1, "_call_impl")
MOVING = (f"{SITE}/torch/nn/modules/module.py", 2, "_apply")
ADAM = (f"{SITE}/torch/optim/adam.py", 3, "step")


class Snapshot:
    """A frame is a line of train.py, or a file, a line and a function. Sizes are in MiB."""

    def __init__(self):
        self.events, self.alive, self.reserved = [], {}, 0

    def event(self, action, size, *stack, address=0):
        described = [("/home/me/train.py", each, "main") if isinstance(each, int) else each for each in stack]
        frames = [dict(zip(("filename", "line", "name"), each, strict=True)) for each in described]
        self.reserved += size * MB * {"segment_alloc": 1, "segment_free": -1}.get(action, 0)
        self.events.append(
            {"action": action, "addr": address, "size": size * MB, "time_us": len(self.events) + 1, "frames": frames}
        )

    def allocate(self, size, *stack):
        address = (len(self.events) + 1) << 40
        self.event("alloc", size, *stack, address=address)
        self.alive[address] = size
        return address

    def free(self, *addresses):
        for address in addresses:
            self.event("free_requested", self.alive.pop(address), address=address)

    def train(self, steps, leak=0, logits=0):
        """A weight of 10 MiB. A step keeps 100 for backward, which makes a temporary of 40 and the gradient."""
        self.allocate(10, MOVING, 1)
        for step in range(steps):
            kept = [self.allocate(100, 5, IN_MODULE, 6)]
            kept += [self.allocate(logits, (f"{SITE}/lib/loss.py", 9, "f"), 7)] if logits else []
            temporary, gradient = self.allocate(40), self.allocate(10)
            self.free(*reversed(kept), temporary)
            for _ in range(0 if step else 2):
                self.allocate(10, ADAM, 8)
            self.free(self.allocate(10, ADAM, 8), gradient)
            if leak:
                self.allocate(leak, 9)
        return self

    def write(self, name="snapshot.pickle", last_events=None):
        blocks = [{"address": at, "size": size * MB, "state": "active_allocated"} for at, size in self.alive.items()]
        segment = {"device": 0, "address": 0, "total_size": self.reserved, "blocks": blocks}
        history = self.events[-last_events:] if last_events else self.events
        Path(name).write_bytes(pickle.dumps({"segments": [segment], "device_traces": [history]}))
        return Path(name)
