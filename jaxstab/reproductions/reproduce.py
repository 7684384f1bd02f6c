"""Runs studies, and writes their claims as a table and a page."""

import collections
import dataclasses
import importlib.util
import time
from pathlib import Path
from typing import Any

import jaxstab
from jaxstab.engine.progress import Progress
from jaxstab.reproductions.claims import Claim
from jaxstab.reproductions.study import LEVEL, Bench, Reproduction
from jaxstab.results import files, page
from jaxstab.results.display import Block, Sentences, TextTable
from jaxstab.results.report import Report


@dataclasses.dataclass(frozen=True, repr=False)
class Reproduced(Report):
    name: str
    title: str
    summary: str
    claims: list[Claim]
    figure: str | None  # embedded
    device: str
    seconds: float
    skipped: str | None = None  # why

    def to_rows(self) -> list[dict[str, Any]]:
        return [
            {
                "study": self.name,
                "claim": claim.text,
                "measured": claim.measured.value,
                "low": claim.measured.low,
                "high": claim.measured.high,
                "predicted": float(claim.predicted),
                "verdict": claim.verdict,
            }
            for claim in self.claims
        ]

    def _blocks(self) -> list[Block]:
        if self.skipped:
            return [Sentences([f"{self.name}: {self.skipped}"])]
        rows = [
            [
                claim.verdict,
                claim.measured.rounded()[0],
                f"{claim.relation} {claim.predicted:.4g}",
                claim.text,
            ]
            for claim in self.claims
        ]
        heading = [f"{self.name}: {self.title} ({self.seconds:.0f} s)"]
        return [TextTable(heading, ["verdict", "measured", "predicted", "claim"], rows)]


def conduct(study: Reproduction, scale: float, seed: int, progress: Progress = None) -> Reproduced:
    about = study.name, study.title, study.summary
    if study.needs and importlib.util.find_spec(study.needs) is None:
        why = f'Skipped, since {study.needs} is missing: pip install "jaxstab[{study.needs}]".'
        return Reproduced(*about, [], None, "", 0.0, why)
    bench, began = Bench(scale, seed, progress), time.perf_counter()
    claims = list(study.body(bench))
    figure = None if bench.figure is None else page.embedded(bench.figure)
    found = Reproduced(*about, claims, figure, bench.device, time.perf_counter() - began)
    return found.with_notes(bench.notes)


def tally(claims: list[Claim]) -> str:
    counts = collections.Counter(claim.verdict for claim in claims)
    phrases = {"holds": "hold", "fails": "fail", "vacuous": "vacuous", "undecided": "undecided"}
    return ", ".join(f"{counts[v]} {phrase}" for v, phrase in phrases.items() if counts[v])  # type: ignore[index]


def write(findings: list[Reproduced], folder: Path, scale: float, seed: int) -> None:
    context = {"scale": scale, "seed": seed, "level": LEVEL, "version": jaxstab.__version__}
    html = page.render("reproduce.html", findings=findings, tally=tally, **context)
    files.write_atomically(
        folder / "claims.csv", files.to_csv([row for found in findings for row in found.to_rows()])
    )
    files.write_atomically(folder / "index.html", html)
