"""A small taxdump in NCBI's format."""

# Each taxon's parent and scientific name.
NODES = {
    1: (1, "root"),
    2: (1, "Bacteria"),
    561: (2, "Escherichia"),
    562: (561, "Escherichia coli"),
    83333: (562, "Escherichia coli K-12"),
    1423: (2, "Bacillus subtilis"),
    2157: (1, "Archaea"),
    2759: (1, "Eukaryota"),
    9606: (2759, "Homo sapiens"),
    629395: (2759, "Bacteria"),  # a genus of stick insects
}
MERGED = {469598: 562}


def format_rows(rows):
    return "".join("\t|\t".join(map(str, row)) + "\t|\n" for row in rows)


def write_taxdump(directory):
    directory.mkdir(exist_ok=True)
    nodes = [(taxon, parent, "no rank", "", 0, '"x') for taxon, (parent, _) in NODES.items()]
    unique_names = {2: "Bacteria <bacteria>", 629395: "Bacteria <walking sticks>"}
    names = [
        (taxon, name, unique_names.get(taxon, ""), "scientific name")
        for taxon, (_, name) in NODES.items()
    ]
    names += [(9606, "human", "", "genbank common name"), (1423, "Archaea", "", "synonym")]
    (directory / "nodes.dmp").write_text(format_rows(nodes))
    (directory / "names.dmp").write_text(format_rows(names))
    (directory / "merged.dmp").write_text(format_rows(MERGED.items()))
    return directory
