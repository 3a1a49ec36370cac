"""`plot hits`: one query's best hits, as domain diagrams."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dctgpu.commands.plot.selection import select_record, select_stored_protein
from dctgpu.commands.search_job import create_query_spec
from dctgpu.commands.temporary_database import open_as_database
from dctgpu.core.alignments import Alignments
from dctgpu.core.config import DEFAULT_HIT_COUNT, Runtime
from dctgpu.core.device import upload
from dctgpu.core.errors import UsageError
from dctgpu.core.proteins import Proteins
from dctgpu.core.ragged import Ints
from dctgpu.database.reader import Database
from dctgpu.execution.inputs import ProteinSource, open_query, open_targets
from dctgpu.execution.model_loader import ModelLoader
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.text import PathLike
from dctgpu.reports.hit_order import order_hits
from dctgpu.retrieval.domain_matches import match_aligned_domains, match_domains
from dctgpu.retrieval.further_alignments import add_further_alignments
from dctgpu.retrieval.hits import UNSET, OutputRequest
from dctgpu.retrieval.masked_segments import clear_masked_vectors
from dctgpu.retrieval.searcher import HitSearcher
from dctgpu.retrieval.sequence_pairs import MIN_SIGNIFICANT_BITS
from dctgpu.retrieval.vector_space import STRUCTURE, Rank

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from dctgpu.plots.hits import DiagramRow

MIN_DEFAULT_HITS = 6
MAX_PLOTTED_HITS = 50


@validate_argument_types
def plot_hits(
    query: ProteinSource,
    database: ProteinSource,
    output: PathLike | None = None,
    *,
    id: str | None = None,
    k: int | None = None,
    rank: Rank | None = None,
    evalue: float = 1,
    force: bool = False,
    runtime: Runtime = Runtime(),
) -> "Figure":
    """Draw `k` hits of one query as domain diagrams, with matching domains connected.

    The best hit of each of its domains is drawn before the second best of any. By default `k` is
    6, or as many as give each domain its best hit. `id` is the query's id or accession, or a
    substring that no other id has. `rank` and `evalue` are as in `search`. The figure is returned,
    and saved if there is an `output`.
    """
    from dctgpu.plots.figures import check_figure_output, save_figure
    from dctgpu.plots.hits import draw_hit_diagram

    if k is not None and not 1 <= k <= MAX_PLOTTED_HITS:
        raise UsageError(f"k is {k}, but a figure holds 1 to {MAX_PLOTTED_HITS} hits")
    source = open_query(query, unfinished=False)
    opened_targets = open_targets(database, unfinished=False)
    readers = [opened for opened in (source, opened_targets) if isinstance(opened, RecordReader)]
    check_figure_output(output, force, [path for reader in readers for path in reader.paths])
    like = source if isinstance(source, Database) else None
    targets = open_as_database(opened_targets, "database", like, False, runtime, progress=None)
    searcher = HitSearcher.from_options(targets, source, DEFAULT_HIT_COUNT, rank, evalue, "auto")
    if isinstance(source, RecordReader):
        loader = ModelLoader(create_query_spec(targets, runtime))
        protein = loader.embed_records(select_record(source, id))
    else:
        protein = select_stored_protein(source, id)
    rows = _create_diagram_rows(searcher, protein, k, runtime)
    figure = draw_hit_diagram(protein.table["id"][0].as_py(), protein.label_residues(), rows)
    save_figure(figure, output, force)
    return figure


def _create_diagram_rows(
    searcher: HitSearcher, query: Proteins, hit_count: int | None, runtime: Runtime
) -> list["DiagramRow"]:
    """Search with the single protein `query`, and describe the `hit_count` hits to draw."""
    from dctgpu.plots.hits import DiagramRow

    request = OutputRequest(hit_fields={"tm_score", "alignments"})
    hits, records = searcher.search(query, runtime, request)
    priorities, is_domain_best = order_hits(hits, records, searcher.max_evalue)
    if hit_count is None:
        hit_count = int(is_domain_best.sum().clip(MIN_DEFAULT_HITS, MAX_PLOTTED_HITS))
    hits = hits.filter(upload(priorities < hit_count, hits.query.device))
    if searcher.space == STRUCTURE:
        query = clear_masked_vectors(query)
    rows = []
    for index, target_index in enumerate(hits.target.tolist()):
        target = searcher.database.take(np.array([target_index]))
        score_text = _format_scores(
            float(hits.score[index]), float(hits.tm_score[index]), float(hits.evalue[index])
        )
        row = DiagramRow(
            caption=_format_caption(searcher.database, target_index, target),
            score_text=score_text,
            target_labels=target.label_residues(),
            domain_matches=match_domains(query, target, searcher.space),
            query_span=_get_segment_span(query, int(hits.query_segment[index])),
            target_span=_get_segment_span(target, int(hits.target_segment[index])),
        )
        if hits.sequence_score is not UNSET and hits.sequence_score[index] >= MIN_SIGNIFICANT_BITS:
            assert searcher.scorer.sequence_scorer
            hit = hits.take(hits.query.new_tensor([index]))
            aligned = add_further_alignments(hit, records, searcher.scorer.sequence_scorer)
            row = _add_sequence_matches(row, query.label_residues(), aligned.alignments)
        rows.append(row)
    return rows


def _add_sequence_matches(
    row: "DiagramRow", query_labels: Ints, alignments: Alignments
) -> "DiagramRow":
    """Outline the first of `alignments`, and connect the domains that any of them joins."""
    matches = match_aligned_domains(alignments, query_labels, row.target_labels)
    last = alignments.offsets[1] - 1
    query_positions = alignments.query_positions
    target_positions = alignments.target_positions
    return replace(
        row,
        domain_matches=list(dict.fromkeys([*matches, *row.domain_matches])),
        query_span=(int(query_positions[0]), int(query_positions[last]) + 1),
        target_span=(int(target_positions[0]), int(target_positions[last]) + 1),
    )


def _format_caption(database: Database, target_index: int, target: Proteins) -> str:
    """Return the target's id and label, and the label's name or else the target's description."""
    (record,) = target.table.select(["id", "description"]).to_pylist()
    (label,) = database.take_labels(np.array([target_index])).to_pylist()
    description, _, _ = record["description"].partition(" OS=")  # UniProt's fields follow
    name = database.label_names.get(label, description)
    return "  ".join(dict.fromkeys(filter(None, [record["id"], label, name])))


def _format_scores(score: float, tm_score: float, evalue: float) -> str:
    """Omit a value that is NaN, as when the database has no head."""
    templates = [(score, "score {:.2f}"), (tm_score, "TM {:.2f}"), (evalue, "E {:.2g}")]
    return "   ".join(text.format(value) for value, text in templates if not math.isnan(value))


def _get_segment_span(protein: Proteins, segment_index: int) -> tuple[int, int]:
    segment = protein.parse_segments(np.array([segment_index]))
    starts, stops = segment.sort_intervals().get_spans()
    return int(starts[0]), int(stops[0])
