"""What all parts of the benchmark share."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from benchmarks.speed.stopwatch import Watched, watch

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"


@dataclasses.dataclass(frozen=True)
class Setting:
    data: Path
    work: Path
    peer_python: str
    rounds: int

    def run_peer(self, part: str, **job: Any) -> Watched:
        (self.work / "job.json").write_text(json.dumps(job, default=str))
        script = Path(__file__).with_name("peer.py")
        return watch(self.peer_python, script, part, self.work / "job.json")
