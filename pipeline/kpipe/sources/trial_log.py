"""What `kpipe tune` has found. It is one JSON object, whose lists facts/trials.py describes."""

import re

import msgspec

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.trials import Search
from kpipe.sources.source import InputFile, Source


def _read(file: InputFile, builder: FactsBuilder) -> None:
    try:
        search = msgspec.json.decode(file.path.read_bytes(), type=Search)
    except (msgspec.DecodeError, ValueError) as error:
        raise KpipeError(f"this record of trials is damaged: {error}") from error
    builder.facts.kind = "program"
    builder.process(None, None)
    builder.write_rows("searches", [{"search": msgspec.json.encode(search).decode()}])


SOURCE = Source("records of `kpipe tune`", lambda file: bool(re.match(rb'\{\s*"kpipe_trials":\s*1,', file.head)), _read)
