"""`plot contacts`: the contact map and the domains of one protein."""

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from dctgpu.commands.domains import (
    create_domain_spec,
    reject_predicted_option,
    select_structure_files,
)
from dctgpu.commands.plot.selection import find_unique_id, select_record, select_stored_protein
from dctgpu.commands.structure_domains import (
    find_chain_intervals,
    get_cb_coordinates,
    is_prediction,
    label_chains,
    mask_chain,
)
from dctgpu.core.config import Runtime
from dctgpu.core.errors import DatabaseError
from dctgpu.core.proteins import Proteins
from dctgpu.database.reader import Database
from dctgpu.esm2.batching import Batch
from dctgpu.esm2.embedding import ModelOutput
from dctgpu.execution.inputs import OpenedSource, ProteinSource, open_query
from dctgpu.execution.model_loader import load_pipeline
from dctgpu.formats.arguments import validate_argument_types
from dctgpu.formats.record_reader import RecordReader
from dctgpu.formats.structure_chains import read_chains
from dctgpu.formats.structures import derive_short_names
from dctgpu.formats.text import PathLike
from dctgpu.segmentation.batch_results import download_domains
from dctgpu.segmentation.contacts import MIN_SEPARATION, compute_contacts

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@validate_argument_types
def plot_contacts(
    source: ProteinSource,
    output: PathLike | None = None,
    *,
    id: str | None = None,
    published: bool = False,
    predicted: bool | None = None,
    force: bool = False,
    runtime: Runtime = Runtime(),
) -> "Figure":
    """Draw the contacts and domains of one protein. Those of a structure come from its coordinates.

    `id` is the protein's id or accession, or a substring that no other id has. `published` and
    `predicted` are as in `domains`. The figure is returned, and saved if there is an `output`.
    """
    from dctgpu.plots.figures import check_figure_output, save_figure

    opened = open_query(source, unfinished=False, parameter="source")
    check_figure_output(output, force, [] if isinstance(opened, Database) else opened.paths)
    if isinstance(opened, RecordReader) and (paths := select_structure_files(opened)):
        figure = _draw_structure_contacts(paths, id, published, predicted)
    else:
        reject_predicted_option(predicted)
        figure = _draw_model_contacts(opened, id, published, runtime)
    save_figure(figure, output, force)
    return figure


def _draw_structure_contacts(
    paths: list[str], requested_id: str | None, published: bool, predicted: bool | None
) -> "Figure":
    from dctgpu.plots.maps import SparseMatrix, draw_contact_map

    path = paths[0] if len(paths) == 1 else _find_structure_file(paths, requested_id)
    chains = read_chains(path, derive_short_names(paths)[paths.index(path)])
    chain = chains[find_unique_id([chain.id for chain in chains], requested_id, path)]
    is_predicted = is_prediction(chains) if predicted is None else predicted
    ((labels, _),) = label_chains([mask_chain(chain, is_predicted)], None, published)
    graph = compute_contacts(get_cb_coordinates(chain))
    contacts = SparseMatrix(
        shape=(len(labels), len(labels)),
        rows=graph.low.numpy(),
        columns=graph.high.numpy(),
        values=np.ones(len(graph.low), np.float32),
    )
    residue_names = chain.format_residue_ids()
    domains = find_chain_intervals(chain, labels).to_text(pa.array(residue_names))
    return draw_contact_map(chain.id, contacts, labels, domains.to_pylist(), residue_names)


def _find_structure_file(paths: list[str], requested_id: str | None) -> str:
    """Return the file of the chain that `find_unique_id` selects."""
    reader = RecordReader(paths)
    files_by_id = {record.id: record.file for record in reader}
    chain_ids = list(files_by_id)
    return files_by_id[chain_ids[find_unique_id(chain_ids, requested_id, reader.name)]]


def _draw_model_contacts(
    source: OpenedSource, requested_id: str | None, published: bool, runtime: Runtime
) -> "Figure":
    """A database stores no contacts, so the model runs in any case. Its domains are reused."""
    from dctgpu.plots.maps import SparseMatrix, draw_contact_map

    spec = create_domain_spec(source, published, None, None, runtime)
    if isinstance(source, RecordReader):
        stored_protein = None
        record = select_record(source, requested_id)
    else:
        stored_protein = select_stored_protein(source, requested_id)
        record = stored_protein.table
    if record["sequence"].null_count:
        raise DatabaseError("contacts need sequences, which an imported npz file lacks")
    pipeline = load_pipeline(spec)

    def process_batch(batch: Batch) -> tuple[ModelOutput, Proteins]:
        model_output = pipeline.embed(batch)
        protein = stored_protein or download_domains(pipeline.run_batch(batch, model_output))
        return model_output, protein

    ((_, result),) = pipeline.map_batches(record["sequence"].to_pylist(), process_batch)
    model_output, protein = result
    band = model_output.contact_band.cpu().numpy()[:, MIN_SEPARATION:]
    contacts = SparseMatrix.from_band(band, MIN_SEPARATION)
    domains, _ = protein.parse_domains(raw=published)
    legend = domains.sort_intervals().to_text().to_pylist()
    labels = domains.label_residues(len(band))
    return draw_contact_map(record["id"][0].as_py(), contacts, labels, legend)
