"""The `train` command."""

import sys
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dctgpu.cli import options
from dctgpu.cli.parsing import list_model_files, reject_options
from dctgpu.cli.progress import show_progress
from dctgpu.core.config import Runtime
from dctgpu.core.errors import UsageError
from dctgpu.formats.output import check_output


def train(
    fasta: Annotated[
        str,
        Argument(
            help="The training domains: FASTA, PDB or mmCIF, a directory of those, or a database."
        ),
    ],
    output: Annotated[str, Option("-o", "--output", help="The head, a .safetensors file.")],
    pairs: Annotated[
        list[str] | None, Option(help="A table headed id1, id2, tm1, tm2. May be repeated.")
    ] = None,
    domains: Annotated[
        str | None, Option(help="Ids with reference domains such as 1-56;57-177.")
    ] = None,
    kind: Annotated[
        Literal["structure", "aligner", "domains"],
        Option(help="An aligner needs a cigar column in --pairs; domains need --domains."),
    ] = "structure",
    head: Annotated[
        str | None,
        Option(help="For an aligner or domains: the structure head that it is used with."),
    ] = None,
    labels: Annotated[str | None, Option(help="Ids with dotted classes such as a.1.1.2.")] = None,
    background: Annotated[
        str | None,
        Option(help="Whole proteins, for the E-values, or as examples of disorder."),
    ] = None,
    chains: Annotated[
        str | None, Option(help="Whole chains that contain training domains.")
    ] = None,
    decoys: Annotated[str | None, Option(help="Sequences that should match nothing.")] = None,
    seed: Annotated[
        int,
        Option(
            help="Seeds the initial weights, the batches and the decoys, so that a run repeats."
        ),
    ] = 0,
    effort: Annotated[
        float,
        Option(
            min=0,
            help="A multiplier on the number of training steps: 0.1 is a quick trial, 2 trains twice "
            "as long. It does not change the time spent on embedding.",
        ),
    ] = 1,
    cache: Annotated[
        str | None, Option(help="A directory that caches embeddings between runs.")
    ] = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    model: options.Model = None,
) -> None:
    """Train a structure head, an aligner or a domain model on your own data, or for another model.

    Example: dctgpu train domains.fa --pairs tm.tsv --labels sccs.tsv -o head.safetensors
    """
    from dctgpu.commands.train import train
    from dctgpu.commands.train_aligner import train_aligner
    from dctgpu.commands.train_domains import train_domains

    inapplicable_options = {
        "structure": {"head": head},
        "aligner": {"background": background},
        "domains": {},
    }
    reject_options(f"--kind {kind}", **inapplicable_options[kind])
    if kind != "structure":
        reject_options(f"--kind {kind}", chains=chains, decoys=decoys)
    inputs = [fasta, *(pairs or ()), domains, labels, background, chains, decoys]
    inputs += list_model_files(model)
    # `--kind domains` writes an extended copy of `head`, and so may update it in place.
    check_output(output, force, inputs if kind == "domains" else [*inputs, head])
    runtime = Runtime(device=device, precision=precision, threads=threads, model=model)
    with show_progress(quiet) as progress:
        training_options: dict[str, Any] = {
            "seed": seed,
            "effort": effort,
            "cache": cache,
            "force": force,
            "runtime": runtime,
            "progress": progress,
        }
        if kind == "domains" and domains and not pairs:
            train_domains(
                fasta,
                domains,
                output,
                head=head,
                labels=labels,
                background=background,
                **training_options,
            )
        elif kind == "domains" or domains or not pairs:
            raise UsageError("--kind domains takes --domains, and the other kinds take --pairs")
        elif kind == "structure":
            train(
                fasta,
                pairs,
                output,
                labels=labels,
                background=background,
                chains=chains,
                decoys=decoys,
                **training_options,
            )
        else:
            train_aligner(fasta, pairs, output, labels=labels, head=head, **training_options)
    if not quiet:
        flag = "--aligner" if kind == "aligner" else "--head"
        print(f"{output}: written, for {flag}", file=sys.stderr)
