"""Changes with known effects. The programs that get them sleep in each step for `torch.pause_s`."""

from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer


class Faster(LiveChange):
    def offers(self):
        return [Offer("faster", [self.subject.first_line("torch.pause_s /= 2")])]

    def make(self):
        import torch

        torch.pause_s /= 2

    def undo(self):
        import torch

        torch.pause_s *= 2


class Compiled(LiveChange):
    """Is faster too. Its code refuses other strides, as Inductor's does."""

    compiles, compiled = True, None

    def offers(self):
        return [Offer("compiled", [])]

    @staticmethod
    def _backend(graph, examples):
        strides = [each.stride() for each in examples]

        def run(*inputs):
            assert [each.stride() for each in inputs] == strides
            return graph(*inputs)

        return run

    def make(self):
        import torch

        torch.pause_s /= 2
        (model,) = self.subject.models
        model.inner = self.compiled = self.compiled or model.compile(backend=self._backend)

    def undo(self):
        import torch

        torch.pause_s *= 2
        self.subject.models[0].inner = self.subject.models[0].original


class Shortcut(LiveChange):
    """Goes past the forward of a subclass of Linear."""

    def offers(self):
        return [Offer("shortcut", [])]

    def make(self):
        import functools

        import torch

        for model in self.subject.models:
            model.inner = functools.partial(torch.nn.Linear.forward, model.module)

    def undo(self):
        for model in self.subject.models:
            model.inner = model.original


class Wrong(LiveChange):
    """Each of these is faster too. The first leaves the outputs as they are."""

    def offers(self):
        return [Offer(fault, [], {"fault": fault}) for fault in ("gradient", "one bias", "output", "update")]

    def make(self):
        import torch

        torch.pause_s /= 4
        (model,), (optimiser,), fault = self.subject.models, self.subject.optimisers, self.settings["fault"]
        self.hook = model.module[0].bias.register_hook(lambda gradient: gradient * (1.2 if fault == "one bias" else 1))
        optimiser.param_groups[0]["lr"] *= 2 if fault == "update" else 1

        def call(inputs):
            found = model.original(inputs)
            if fault == "gradient":
                return found + 0.05 * (found - found.detach())
            return found + 0.01 * (fault == "output")

        model.inner = call

    def undo(self):
        import torch

        torch.pause_s *= 4
        (model,), (optimiser,) = self.subject.models, self.subject.optimisers
        optimiser.param_groups[0]["lr"] /= 2 if self.settings["fault"] == "update" else 1
        model.inner = model.original
        self.hook.remove()


class Broken(LiveChange):
    def offers(self):
        return [Offer(fault, [], {"fault": fault}) for fault in ("hangs", "raises", "aborts", "breaks the loop")]

    def make(self):
        import os
        import time

        import torch

        def call(inputs):
            if self.settings["fault"] == "hangs":
                time.sleep(1000)
            if self.settings["fault"] == "aborts":
                os.abort()
            raise torch.OutOfMemoryError("planted, with the token " + os.environ.get("MY_API_TOKEN", ""))

        if self.settings["fault"] == "breaks the loop":
            torch.pause_s = -torch.pause_s
        else:
            self.subject.models[0].inner = call

    def undo(self):
        import torch

        torch.pause_s = abs(torch.pause_s)
        self.subject.models[0].inner = self.subject.models[0].original


class Nothing(LiveChange):
    def offers(self):
        return [Offer(f"nothing {number}", [], {"number": number}) for number in range(20)]

    def make(self):
        pass
