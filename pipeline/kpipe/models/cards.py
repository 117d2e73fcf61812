"""Which of the inputs' cards are the same physical card."""

from dataclasses import dataclass, fields, replace

from kpipe.errors import Finding, KpipeError
from kpipe.readers.facts import Card, Facts


@dataclass
class Gpu:
    card: Card
    host: str | None
    members: list[tuple[int, int]]  # (source, that source's card)

    def absorb(self, card: Card, member: tuple[int, int]) -> None:
        self.members.append(member)
        for field in fields(Card):
            if getattr(self.card, field.name) is None:
                setattr(self.card, field.name, getattr(card, field.name))


def _same(gpu: Gpu, card: Card, host: str | None) -> bool | None:
    """None where nothing that identifies a card is known of both."""
    if gpu.card.uuid and card.uuid:
        return gpu.card.uuid == card.uuid
    if gpu.host and host and gpu.host != host:
        return False
    return gpu.card.bus == card.bus if gpu.card.bus and card.bus else None


def _for_power(gpus: list[Gpu], card: Card, alone: bool) -> Gpu | None:
    if certain := [gpu for gpu in gpus if _same(gpu, card, None)]:
        return certain[0] if len(certain) == 1 else None
    possible = [gpu for gpu in gpus if _same(gpu, card, None) is None]
    if not alone or len(possible) > 1:
        possible = [gpu for gpu in possible if card.index is not None and gpu.card.index == card.index]
    return possible[0] if len(possible) == 1 else None


def _for_counters(gpus: list[Gpu], card: Card) -> Gpu | None:
    """ncu does not say which card it ran on, so this finds one of the same model."""

    def alike(known: Card) -> bool:
        pairs = [(getattr(known, name), getattr(card, name)) for name in ("name", "compute_capability", "sm_count")]
        return all(a == b for a, b in pairs if a and b)

    return min((gpu for gpu in gpus if alike(gpu.card)), key=lambda g: g.card.ordinal != card.ordinal, default=None)


def unify(sources: list[Facts], findings: list[Finding]) -> list[Gpu]:
    """The run's cards. With a trace, those that it has work on: a log may cover a whole node."""
    gpus: list[Gpu] = []

    def place(number: int, index: int, found: Gpu | None) -> None:
        card = sources[number].cards[index]
        if found:
            found.absorb(card, (number, index))
        else:
            gpus.append(Gpu(replace(card), sources[number].host, [(number, index)]))

    def cards_of(kind: str) -> list[tuple[int, int, Card]]:
        return [
            (n, i, card) for n, facts in enumerate(sources) if facts.kind == kind for i, card in enumerate(facts.cards)
        ]

    for number, index, card in cards_of("trace"):
        if card.ordinal is not None or card.bus is None or not sources[number].rows("activities"):
            place(number, index, next((gpu for gpu in gpus if _same(gpu, card, sources[number].host)), None))
    gpus.sort(key=lambda gpu: (gpu.host or "", gpu.card.bus or "", gpu.card.ordinal or 0))
    for number, index, card in cards_of("benchmarks"):
        place(number, index, next((gpu for gpu in gpus if _same(gpu, card, None)), None))
    traced = any(facts.rows("activities") for facts in sources)

    for number, index, card in cards_of("power"):
        others = [gpu for gpu in gpus if all(source != number for source, _ in gpu.members)]
        found = _for_power(others, card, alone=len(sources[number].cards) == 1)
        if found or not traced:
            place(number, index, found)
    for number, facts in enumerate(sources):
        if facts.kind == "power" and not any(source == number for gpu in gpus for source, _ in gpu.members):
            logged = ", ".join(card.uuid or f"card {card.index}" for card in facts.cards[:8])
            message = f"{facts.label} logs {logged}, and the trace shows none of them to be a card that it ran on."
            remedy = "Give the log of the same run. With nvidia-smi, add `uuid` to --query-gpu."
            findings.append(Finding("power_other_card", "warning", message, remedy))

    for number, index, card in cards_of("counters"):
        found = _for_counters(gpus, card)
        if found or not traced:
            taken = found and not traced and any(source == number for source, _ in found.members)
            place(number, index, None if taken else found)
        else:
            message = f"{sources[number].label} was recorded on another model of card than the trace."
            remedy = "FLOPs carry over, but DRAM traffic depends on the cache: profile on the same model."
            findings.append(Finding("counters_other_card", "warning", message, remedy))
    return gpus


def choose(gpus: list[Gpu], wanted: list[str]) -> list[int]:
    """The cards that --gpus names, by number in the run or by (the start of) their UUID."""
    chosen = set()
    for name in wanted:
        prefix = "gpu-" + name.lower().removeprefix("gpu-")
        by_number = name.isdigit() and len(name) < 4
        chosen |= {
            number
            for number, gpu in enumerate(gpus)
            if (str(number) == name if by_number else (gpu.card.uuid or "").lower().startswith(prefix))
        }
    if wanted and gpus and not chosen:
        known = "; ".join(f"{number}: {gpu.card.uuid or gpu.card.name}" for number, gpu in enumerate(gpus))
        raise KpipeError(f"--gpus {','.join(wanted)} names no card of this run, which has {known}")
    return sorted(chosen) if wanted else list(range(len(gpus)))
